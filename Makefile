PYTHON ?= python3
CONDA ?= micromamba
TORCH_BUILD ?= cpu
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
L2L := .venv-learn2learn

.PHONY: install run test test-slow test-install test-lowest lint benchmark gpu learn2learn test-learn2learn

install: .venv/.installed

.venv/.installed: setup.cfg constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) ".[dev]"
	touch $@

# make run ARGS="dataset=cifar_fs shots=1"
run: install
	$(BIN)/python train.py $(ARGS)

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

# The Slurm tests among these run only under .ci/with-slurm.
test-slow: install
	$(BIN)/python -m pytest -m slow $(ARGS)

# Installs the last commit afresh, from a wheel and from a git URL, which takes minutes.
test-install:
	PYTHON=$(PYTHON) .ci/check-install

# Each dependency at its lower bound.
test-lowest: install
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv venv --quiet --allow-existing .venv-lowest
	$(BIN)/uv pip install --quiet --python .venv-lowest --resolution lowest-direct --editable .
	$(BIN)/uv pip install --quiet --python .venv-lowest fastapi httpx hypothesis pytest pytest-xdist
	OMP_NUM_THREADS=1 .venv-lowest/bin/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make benchmark ARGS="sampling --data-root DATA"
benchmark: install
	$(INSTALL) ".[dev,benchmarks]"
	$(BIN)/python -m benchmarks.speed $(ARGS)

# Checks the GPU path, and times it.
gpu: install
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'PyTorch finds no GPU'"
	$(BIN)/python -m pytest tests/test_gpu.py
	$(MAKE) benchmark ARGS="--device cuda $(ARGS)"

# learn2learn needs a torchvision that matches torch, which conda-forge has, and
# its C files made anew for this Python. Its own list of requirements would hold numpy back.
learn2learn: $(L2L)/.installed

$(L2L)/.installed: setup.cfg constraints.txt
	test -x $(L2L)/bin/python || $(CONDA) create --quiet --yes --prefix $(CURDIR)/$(L2L) \
		--channel conda-forge python=3.11 pip 'pytorch=2.13.*=$(TORCH_BUILD)*' \
		'torchvision=0.28.*=$(TORCH_BUILD)*'
	$(L2L)/bin/python -m pip install --quiet --constraint constraints.txt --editable . \
		gym==0.26.2 pytest hypothesis
	$(L2L)/bin/python -m pip install --quiet --no-deps learn2learn==0.2.0 \
		--config-settings=--build-option=build_ext
	touch $@

test-learn2learn: learn2learn
	$(L2L)/bin/python -c "import learn2learn"
	$(L2L)/bin/python -m pytest tests/test_learn2learn.py

"""Real processes: gloo ranks on the CPU, two nodes on loopback, and Hydra's launchers."""

import os
import sys
from subprocess import PIPE, Popen

import pytest
from lightning_fabric.plugins.environments.lightning import find_free_network_port

from tests.commands import ROOT, SMALL_BUDGET, run, summary, table
from tests.jobs import TRAINING, TWO_RANKS, assert_same_certificates, finish, start

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def one_rank(checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("one")
    run(
        "certify",
        "-m",
        *SMALL_BUDGET,
        f"checkpoint={checkpoint}",
        "sigma=0.25,0.5",
        f"output_dir={folder}",
    )
    return folder


@pytest.mark.parametrize("launcher", ["basic", "joblib"])
def test_two_ranks_give_the_certificates_of_one_in_each_job_of_a_sweep(
    checkpoint, one_rank, tmp_path, launcher
):
    arguments = (f"checkpoint={checkpoint}", "sigma=0.25,0.5", f"hydra/launcher={launcher}")
    finish(start("certify", tmp_path, "-m", *arguments, *TWO_RANKS, "trainer.strategy=ddp"))
    for job in "01":
        assert_same_certificates(tmp_path / job, one_rank / job)


def test_two_nodes_train_as_two_ranks_of_one_node_do(tmp_path):
    finish(start("train", tmp_path / "ranks", *TRAINING, *TWO_RANKS))
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_network_port())}
    arguments = (*TRAINING, "trainer.accelerator=cpu", "trainer.num_nodes=2")
    # Each node would name the run by its own clock. The first one's name counts.
    nodes = [start("train", tmp_path / n, *arguments, NODE_RANK=n, **meeting) for n in "01"]
    printed = [finish(node) for node in nodes]
    assert ["certified at r" in text for text in printed] == [True, False]
    assert not (tmp_path / "1").exists()
    assert_same_certificates(tmp_path / "0", tmp_path / "ranks")
    logs = [table(tmp_path / name / "logs" / "metrics.csv") for name in ("0", "ranks")]
    assert logs[0] == logs[1]


def test_nodes_with_different_settings_refuse_to_mix_them(checkpoint, tmp_path):
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_network_port())}
    arguments = (f"checkpoint={checkpoint}", "trainer.accelerator=cpu", "trainer.num_nodes=2")
    nodes = [
        start("certify", tmp_path, *arguments, f"seed={n}", NODE_RANK=n, **meeting) for n in "01"
    ]
    for node in nodes:
        assert "error: the ranks were started with different settings" in finish(node, status=1)


def test_local_jobs_run_at_once_and_train_once(tmp_path):
    finish(
        start("train", tmp_path, "-m", "hydra/launcher=local", *TRAINING, "alpha=0.1,0.01,0.001")
    )
    trainings = [summary(tmp_path / job)["training"] for job in "012"]
    assert trainings[0] == trainings[1] == trainings[2]  # to the seconds that it took
    assert len(table(tmp_path / "report" / "certified_accuracy.csv")) == 6


def test_each_local_worker_sees_one_gpu_of_its_own(tmp_path):
    code = (
        "import os, sys, pathlib; from fewshot_cert.cli.sweep import take_one_gpu; "
        "take_one_gpu(pathlib.Path(sys.argv[1])); "
        "print(os.environ['CUDA_VISIBLE_DEVICES']); input()"
    )
    options = {"stdin": PIPE, "stdout": PIPE, "env": os.environ | {"CUDA_VISIBLE_DEVICES": "3,5"}}
    workers = [Popen([sys.executable, "-c", code, tmp_path], cwd=ROOT, **options) for _ in "ab"]
    seen = sorted(worker.stdout.readline().strip() for worker in workers)
    for worker in workers:
        worker.communicate(b"\n")
    assert seen == [b"3", b"5"]


def test_two_ranks_take_an_encoder_that_cannot_be_pickled_and_a_notebooks_backend(tmp_path):
    own = ("encoder._target_=tests.own_models.with_a_lambda", "trainer.max_epochs=1")
    finish(start("train", tmp_path, *TRAINING, *TWO_RANKS, *own, MPLBACKEND="inline_of_a_notebook"))
    assert (tmp_path / "report.html").exists()

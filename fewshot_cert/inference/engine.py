"""OpenVINO, which runs an exported encoder on a CPU, and the cache of what has been exported."""

import os
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib import import_module
from importlib.metadata import version
from itertools import accumulate
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from fewshot_cert import __version__
from fewshot_cert.defaults import private_cache
from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.encoders.tensor_files import read_tensor_file, write_tensor_file
from fewshot_cert.errors import InputError
from fewshot_cert.inference.batching import packed
from fewshot_cert.threads import thread_count
from fewshot_cert.validation import checked

_CACHED_BYTES = 2**31
_TELEMETRY = "openvino_telemetry"
_SETTINGS: dict[str, object] = {
    # Left to itself, it would round to bfloat16 or take scales from the data.
    "INFERENCE_PRECISION_HINT": "f32",
    "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
    "ENABLE_CPU_PINNING": False,
}
_is_allowed = ContextVar("engine_is_allowed", default=True)
_ONE_AT_A_TIME = threading.RLock()  # exporting patches PyTorch for the whole process


class Engine:
    """A network for batches of one size, to which others are cut or padded. Threads may share it.

    One shape means one choice of kernels, so an image gets the same bits in any company.
    """

    def __init__(self, graph: Tensor, weights: Tensor) -> None:
        """Takes the two files of OpenVINO's format, as bytes."""
        self.tensors = {"graph": graph, "weights": weights}
        openvino = import_quietly("openvino")
        self._core = openvino.Core()
        self._model = self._core.read_model(
            graph.numpy().tobytes(), openvino.Tensor(weights.numpy())
        )
        self.batch_size, *self.shape = self._model.input().shape
        self._compiled: dict[int, Any] = {}  # by process, since a fork has none of its threads
        self._cores = thread_count()
        self._local = threading.local()

    @classmethod
    def of(cls, model: Any) -> "Engine":
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.xml")
            import_quietly("openvino").save_model(model, path, compress_to_fp16=False)
            files = (np.fromfile(path.with_suffix(end), np.uint8) for end in (".xml", ".bin"))
            return cls(*map(torch.from_numpy, files))

    def __deepcopy__(self, memo: object) -> "Engine":
        return self  # it never changes

    def __call__(self, images: Tensor) -> Tensor:
        request = self._request()
        outputs = [
            torch.from_numpy(request.infer(batch.contiguous().numpy(), share_inputs=True)[0])
            for batch in packed([images], self.batch_size)
        ]
        return (torch.cat(outputs) if outputs[1:] else outputs[0])[: len(images)]

    def _request(self) -> Any:
        """Each thread runs a batch on a core of its own, as with PyTorch."""
        process = os.getpid()
        if getattr(self._local, "process", None) != process:
            settings = _SETTINGS | dict.fromkeys(
                ("NUM_STREAMS", "INFERENCE_NUM_THREADS"), self._cores
            )
            with _ONE_AT_A_TIME:
                if process not in self._compiled:
                    self._compiled[process] = self._core.compile_model(self._model, "CPU", settings)
            self._local.request = self._compiled[process].create_infer_request()
            self._local.process = process
        return self._local.request


def exported(module: nn.Module, batch: Tensor) -> Any:
    """OpenVINO's model of the module. Raises, in any way, for one that is no single graph."""
    with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"), torch.no_grad():
        # Unlike tracing, `torch.export` refuses control flow that depends on the pixels.
        program = torch.export.export(module, (batch.contiguous(),))
        return import_quietly("openvino").convert_model(program, input=[list(batch.shape)])


def cached_engine(key: Sequence[object], make: Callable[[], Engine | None]) -> Engine | None:
    """What `make` gave for this key before, even if that was nothing; or else what it gives now."""
    name = fingerprint([*key, __version__, *map(version, ("torch", "openvino", "nncf"))])
    with suppress(InputError, OSError, RuntimeError):  # missing or damaged
        path = private_cache("engines") / name
        tensors = read_tensor_file(path).tensors
        path.touch()
        return Engine(**tensors) if tensors else None
    engine = make()
    with suppress(InputError, OSError):  # without a cache, only the next start is slower
        folder = private_cache("engines")
        write_tensor_file(folder / name, engine.tensors if engine else {}, {})
        latest_first = sorted(folder.iterdir(), key=lambda each: -each.stat().st_mtime)
        sizes = accumulate(each.stat().st_size for each in latest_first)
        for each, total in list(zip(latest_first, sizes, strict=True))[1:]:
            if total > _CACHED_BYTES:
                each.unlink()
    return engine


def wanted_engine() -> str:
    """What should run a float32 encoder on a CPU."""
    name = os.environ.get("FEWSHOT_CERT_ENGINE") or "auto"
    checked("FEWSHOT_CERT_ENGINE", name, Literal["auto", "openvino", "pytorch"])
    return name if _is_allowed.get() else "pytorch"


@contextmanager
def without_exporting() -> Iterator[None]:
    """For an encoder that is used too briefly to repay it, as during training."""
    token = _is_allowed.set(False)
    try:
        yield
    finally:
        _is_allowed.reset(token)


def import_quietly(name: str) -> ModuleType:
    """OpenVINO and NNCF report their use to their maker, unless the package for that is missing."""
    with _ONE_AT_A_TIME:
        if name in sys.modules or _TELEMETRY in sys.modules:
            return import_module(name)
        sys.modules[_TELEMETRY] = None  # type: ignore[assignment]
        try:
            return import_module(name)
        finally:
            del sys.modules[_TELEMETRY]

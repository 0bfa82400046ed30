"""Reading pickles of arrays and plain containers. Anything else is refused, so no code runs."""

import pickle
from collections import OrderedDict, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from fewshot_cert.errors import InputError


def _plain_dtype(code: str, *_: object) -> np.dtype:
    dtype = np.dtype(code, copy=True)
    if dtype.kind not in "biufSU":  # an array of objects holds raw pointers
        raise pickle.UnpicklingError(f"it holds an array of type {dtype}")
    return dtype


def _from_buffer(buffer: bytes, dtype: np.dtype, shape: Any, order: Any) -> np.ndarray:
    return np.frombuffer(buffer, dtype).reshape(shape, order=order)


# Stand-ins for numpy's own functions, which would accept much more.
_ALLOWED = {
    "numpy.ndarray": None,
    "numpy.dtype": _plain_dtype,
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0, np.uint8),
    "numpy.core.multiarray.scalar": lambda dtype, data: np.frombuffer(_bytes(data), dtype).item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": lambda text, _: _bytes(text),
    "collections.OrderedDict": OrderedDict,
    "collections.defaultdict": defaultdict,
    "builtins.bytes": lambda: b"",
    "builtins.xrange": range,
    **{f"builtins.{kind.__name__}": kind for kind in (dict, list, range, set, tuple)},
}


def _bytes(data: str | bytes) -> bytes:
    return data.encode("latin1") if isinstance(data, str) else data


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        today = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        if f"{today}.{name}" not in _ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which could run code")
        return _ALLOWED[f"{today}.{name}"]


def load_pickle(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            return _Unpickler(file, encoding="latin1").load()  # as Python 2's arrays need
        except Exception as error:  # a damaged pickle can raise anything
            raise InputError(f"can't read the pickle '{path}': {error}") from error

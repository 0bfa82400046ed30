"""Opening what `torch.save` wrote, with no code run and memory in proportion to the file."""

import io
import math
import pickle
import pickletools
import re
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

# `weights_only` alone also allows calls such as bytearray(10**12).
_ALLOWED_CALLS = re.compile(
    r"collections\.(OrderedDict|Counter)|torch\.([A-Z]\w+Storage|Size|device|b?float\d+)"
    r"|torch\._utils\._rebuild_(tensor_v2|parameter)|__builtin__\.set"
)
_MOST_SHARING = 16  # how many times its own size a file may unfold to, by tied weights
_OUT_OF_PROPORTION = "it unfolds to far more than its size"


def read_archive(path: Path) -> object:
    """The file's content, on the CPU. Raises, in any way that its readers can, for a bad one."""
    size = path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if sum(member.file_size for member in members) > _MOST_SHARING * size:
            raise ValueError(_OUT_OF_PROPORTION)
        if archive.testzip():
            raise ValueError("a checksum is wrong")
        for member in members:
            if member.filename.lower().endswith(".pkl"):
                _Rehearsal(archive.read(member), _MOST_SHARING * size).load()
    content = torch.load(path, map_location="cpu", weights_only=True)
    _require_proportion(content, _MOST_SHARING * size)
    return content


class _Rehearsal(pickle.Unpickler):
    """Unpickles with a blank for every call, to see what a real load would be asked to make."""

    def __init__(self, pickled: bytes, largest: int) -> None:
        for opcode, index, _ in pickletools.genops(pickled):  # also checks each declared length
            if opcode.name.endswith("PUT") and isinstance(index, int) and index > len(pickled):
                raise ValueError(_OUT_OF_PROPORTION)
        super().__init__(io.BytesIO(pickled))
        self._largest = largest

    def persistent_load(self, key: object) -> None:
        return None

    def find_class(self, module: str, name: str) -> type:
        if not _ALLOWED_CALLS.fullmatch(call := f"{module}.{name}"):
            raise ValueError(f"it calls {call!r}")
        largest = self._largest

        class Blank(dict[object, object]):
            def __init__(self, *arguments: Any) -> None:
                shape = arguments[2] if name == "_rebuild_tensor_v2" else ()
                if type(shape) is not tuple or math.prod(max(n, 1) for n in shape) > largest:
                    raise ValueError(_OUT_OF_PROPORTION)

        return Blank


def _require_proportion(content: object, allowance: int) -> None:
    """A few bytes can repeat a tensor, or stand for a list that holds itself."""
    pending = [content]
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list | tuple | set):
            pending += [*value, *value.values()] if isinstance(value, dict) else value
            allowance -= 8 * len(value)
        elif isinstance(value, Tensor | str):
            allowance -= len(value) if isinstance(value, str) else value.nbytes
        if allowance < 0:
            raise ValueError(_OUT_OF_PROPORTION)

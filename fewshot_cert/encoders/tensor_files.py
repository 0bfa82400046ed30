"""Files of named tensors with a header of plain values: safetensors, or `torch.save`'s archive."""

import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from fewshot_cert.atomic import replacing
from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.encoders.torch_archive import read_archive
from fewshot_cert.errors import InputError
from fewshot_cert.validation import first_problem

HEADER_KEY = "fewshot_cert"
_CHECKSUM_KEY = "checksum"
_ZIP = b"PK\x03\x04"


@dataclass(frozen=True)
class TensorFile:
    tensors: dict[str, Tensor]
    header: object  # None in a file that something else wrote

    def under(self, prefix: str) -> dict[str, Tensor]:
        return {k.removeprefix(prefix): v for k, v in self.tensors.items() if k.startswith(prefix)}


def read_tensor_file(path: str | os.PathLike[str]) -> TensorFile:
    """Read either kind, whatever its suffix, onto the CPU and without running any code from it."""
    if not Path(path).is_file():
        raise InputError(f"'{path}' is not a file: check the path")
    with open(path, "rb") as file:
        start = file.read(9)
    if way_out := _foreign_kind(Path(path), start):
        raise InputError(f"'{path}' is {way_out}")
    try:
        return _read_torch(Path(path)) if start.startswith(_ZIP) else _read_safetensors(Path(path))
    except Exception as error:  # neither reader says what it raises for bad bytes
        raise InputError(
            f"'{path}' is damaged, or holds more than weights and plain settings "
            f"({first_problem(error)[:200]}): get it again, or save only its state_dict"
        ) from error


def write_tensor_file(
    path: str | os.PathLike[str], tensors: dict[str, Tensor], header: Mapping[str, Any]
) -> None:
    """Write safetensors. An older file at `path` stays until the new one is whole."""
    text = json.dumps(header, allow_nan=False)
    try:
        with replacing(Path(path).expanduser()) as scratch:
            save_file(tensors, scratch, {HEADER_KEY: text, _CHECKSUM_KEY: _checksum(text, tensors)})
    except (OSError, SafetensorError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"can't write '{path}' ({reason}): choose another path") from error


def _foreign_kind(path: Path, start: bytes) -> str | None:
    """What the file is, with the way out, if it is a usual kind that can't be opened safely."""
    own = "if you trust it, open it in a function of your own, and give that as `encoder._target_`"
    if path.suffix == ".onnx":
        return "an ONNX model: run it from the `forward` of a module of your own"
    if start.startswith(b"\x80\x02\x8a\n"):
        return "in the format of PyTorch before 1.6: if you trust it, load it and save it again"
    if start.startswith(b"version h"):
        return "only a Git LFS pointer: run `git lfs pull`"
    with suppress(Exception), zipfile.ZipFile(path) as archive:  # damage is reported later
        names = {name.partition("/")[2] for name in archive.namelist()}
        if names & {"constants.pkl", "archive_format"}:
            return f"a TorchScript or `torch.export` program, which is code: {own}"
    return None


def _read_torch(path: Path) -> TensorFile:
    content = read_archive(path)
    if not isinstance(content, dict):
        raise ValueError("it holds no named tensors")
    weights = dict(_named_tensors(content.get("state_dict", content)))
    return TensorFile(weights, content.get(HEADER_KEY))


def _named_tensors(content: dict[object, object], prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """People save weights under keys of their own choice, beside much else."""
    for name, value in content.items():
        if isinstance(value, Tensor):
            yield f"{prefix}{name}", value.detach()
        elif isinstance(value, dict):
            yield from _named_tensors(value, f"{prefix}{name}.")


def _read_safetensors(path: Path) -> TensorFile:
    with safe_open(path, "pt") as file:
        metadata, names = file.metadata() or {}, file.keys()
        tensors = {name: file.get_tensor(name).clone() for name in names}  # not tied to the file
    if HEADER_KEY not in metadata:
        return TensorFile(tensors, None)
    if metadata.get(_CHECKSUM_KEY) != _checksum(metadata[HEADER_KEY], tensors):
        raise ValueError("its checksum is wrong")
    return TensorFile(tensors, json.loads(metadata[HEADER_KEY]))


def _checksum(header: str, tensors: Mapping[str, Tensor]) -> str:
    return fingerprint(
        [header, *(part for name in sorted(tensors) for part in (name, tensors[name]))]
    )

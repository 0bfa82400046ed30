"""Images decoded once into one memory-mapped uint8 file.

The file is the pixels (N, C, H, W), then a JSON index, then the index's length in eight bytes.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import tee
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewshot_cert.atomic import replacing
from fewshot_cert.data.source import Source, declared_splits
from fewshot_cert.defaults import cache_folder, private_cache
from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.errors import InputError, readable
from fewshot_cert.images.reader import read_images
from fewshot_cert.locks import locked
from fewshot_cert.progress import progress_bar

_FORMAT = 3  # raise it when the layout or the image reader changes
_DEVICE_SHARE = 0.25  # of its free memory; the rest is for training
_COPIED_AT_ONCE = 2**26  # bytes


@dataclass(frozen=True)
class Store:
    pixels: NDArray[np.uint8]
    names: list[str]
    rows: dict[str, list[int]]  # of each class; only the pixels decide either order
    declared_splits: dict[str, str]  # of each class that the copy itself assigns
    digest: str  # of the pixels of each class
    image_digests: Sequence[str] = ()  # of each row's pixels

    def held_on(self, device: torch.device, *, free_bytes: int) -> Tensor | None:
        """A copy of the pixels on the device, if it fits there."""
        if self.pixels.nbytes > _DEVICE_SHARE * free_bytes:
            return None
        held = torch.empty(self.pixels.shape, dtype=torch.uint8, device=device)
        step = max(1, _COPIED_AT_ONCE // self.pixels[0].nbytes)
        for start in range(0, len(held), step):
            held[start : start + step] = torch.tensor(self.pixels[start : start + step])
        return held


def open_store(source: Source, *, image_size: int, channels: int) -> Store:
    """The source's store, built first if there is none or the source has changed."""
    shape = (channels, image_size, image_size)
    slot = hashlib.sha256(repr((_FORMAT, source.place, shape)).encode()).hexdigest()[:24]
    path = private_cache("stores") / f"{slot}.store"
    if store := _read(path, source.signature, shape):
        return store
    with locked(path.with_suffix(".lock")):
        if not (store := _read(path, source.signature, shape)):  # another job may have built it
            for abandoned in path.parent.glob(f".*.{path.name}"):
                abandoned.unlink()
            _write(path, source, shape)
            store = _read(path, source.signature, shape)
    assert store is not None
    return store


def _read(path: Path, signature: str, shape: tuple[int, int, int]) -> Store | None:
    try:
        with path.open("rb") as file:
            end = file.seek(-8, os.SEEK_END)
            length = int.from_bytes(file.read())
            start = file.seek(end - length)
            index = json.loads(file.read(length))
            if index["signature"] != signature or start != len(index["names"]) * np.prod(shape):
                return None
            pixels = np.memmap(file, np.uint8, "r", shape=(len(index["names"]), *shape))
    except (OSError, ValueError):  # missing or damaged
        return None
    return Store(
        pixels, index["names"], index["rows"], index["splits"], index["digest"], index["images"]
    )


def _write(path: Path, source: Source, shape: tuple[int, int, int]) -> None:
    names: list[str] = []
    images: list[str] = []
    members: dict[str, list[tuple[bytes, int]]] = {}
    declared: dict[tuple[str, str | None], None] = {}
    with (
        replacing(path, private=True) as scratch,
        scratch.open("wb") as file,
        progress_bar("decoding images", source.size) as bar,
    ):
        pictures, ahead = tee(source.pictures())
        contents = (picture.content for picture in ahead)
        decoded = read_images(contents, size=shape[1], channels=shape[0], frame="crop")
        for picture, image in zip(pictures, decoded, strict=True):
            if isinstance(image, InputError):
                raise image
            declared[picture.label, picture.split] = None
            pixels = image.tobytes()
            file.write(pixels)
            content = hashlib.sha1(pixels).digest()
            members.setdefault(picture.label, []).append((content, len(names)))
            names.append(readable(picture.name))
            images.append(content.hex()[:16])
            bar.update()
        if not names:
            raise InputError(f"there are no images in '{source.place}'")
        # By content, so that every layout of the same images gives the same episodes.
        labels = sorted(members, key=lambda label: (min(members[label])[0], label))
        rows = {label: [row for _, row in sorted(members[label])] for label in labels}
        splits = declared_splits(declared, source.place)
        digest = fingerprint((c, sorted(image for image, _ in members[c])) for c in labels)
        index: dict[str, Any] = {"names": names, "rows": rows, "splits": splits, "digest": digest}
        encoded = json.dumps(index | {"signature": source.signature, "images": images}).encode()
        file.write(encoded + len(encoded).to_bytes(8))


def default_data_root() -> Path:
    return Path(os.environ.get("FEWSHOT_CERT_DATA") or cache_folder() / "data")

"""What every reader of a data set hands to the store."""

import hashlib
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Picture:
    label: str
    name: str  # the file's path, where there is one
    content: Path | Image.Image
    split: str | None = None  # where the copy itself puts it


@dataclass(frozen=True)
class Source:
    place: str  # which data this is
    signature: str  # changes whenever the data do; cheap next to reading them
    pictures: Callable[[], Iterable[Picture]]
    size: int | None = None  # the number of pictures, if known without reading them


def files_signature(paths: Iterable[str | Path]) -> str:
    """A digest of the files' names, sizes and times."""
    digest = hashlib.sha256()
    for path in paths:
        status = os.stat(path)
        digest.update(repr((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
    return digest.hexdigest()

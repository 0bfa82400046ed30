"""What every reader of a data set hands to the store."""

import hashlib
import io
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from fewshot_cert.errors import InputError

SPLITS = ("train", "val", "test")


class Picture(NamedTuple):
    label: str
    name: str  # the file's path, where there is one
    content: str | io.BytesIO | Image.Image
    split: str | None = None  # where the copy itself puts it


@dataclass(frozen=True)
class Source:
    place: str  # which data this is
    signature: str  # changes whenever the data do; cheap next to reading them
    pictures: Callable[[], Iterable[Picture]]
    size: int | None = None  # the number of pictures, if known without reading them


def files_source(folder: Path, pictures: Sequence[Picture]) -> Source:
    """The source of pictures that are each a file."""
    declared_splits(((p.label, p.split) for p in pictures), folder)  # fails before any decoding
    labels = hashlib.sha256(repr([(p.label, p.split) for p in pictures]).encode()).hexdigest()
    signature = labels + files_signature(picture.name for picture in pictures)
    return Source(str(folder), signature, lambda: pictures, len(pictures))


def files_signature(paths: Iterable[str | Path]) -> str:
    """A digest of the files' names, sizes and times."""
    digest = hashlib.sha256()
    for path in paths:
        status = os.stat(path)
        facts = f"{path}\0{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\0"
        digest.update(os.fsencode(facts))
    return digest.hexdigest()


def declared_splits(pairs: Iterable[tuple[str, str | None]], place: object) -> dict[str, str]:
    """The split of each class that has one, from (class, split) pairs that must not conflict."""
    splits: dict[str, str] = {}
    for label, split in pairs:
        if split and splits.setdefault(label, split) != split:
            raise InputError(
                f"class '{label}' is in both {splits[label]} and {split} in '{place}': few-shot "
                "splits share no class, so keep all its images in one"
            )
    return splits

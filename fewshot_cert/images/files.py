"""Listing the files that a person means to be there."""

import logging
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from fewshot_cert.images.reader import SUFFIXES

_SYSTEM_NAMES = {
    "$recycle.bin",
    "@eadir",
    "__macosx",
    "desktop.ini",
    "icon\r",
    "lost+found",
    "system volume information",
    "thumbs.db",
}
_SPLIT_NAMES = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


def visible(folder: str | Path) -> list[os.DirEntry[str]]:
    """A folder's entries by name, without hidden and system ones."""
    with os.scandir(folder) as entries:
        shown = [e for e in entries if e.name[0] != "." and e.name.lower() not in _SYSTEM_NAMES]
    return sorted(shown, key=lambda entry: entry.name)


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in visible(folder) if entry.is_dir()]


def all_files(folder: str | Path, above: frozenset[str] = frozenset()) -> list[str]:
    """The files in a folder and below it, as strings, which are much cheaper than paths."""
    real = os.path.realpath(folder)
    if real in above:  # a link back to a folder that is being listed
        return []
    found: list[str] = []
    for entry in visible(folder):
        found += all_files(entry.path, above | {real}) if entry.is_dir() else [entry.path]
    return found


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def split_named(name: str) -> str | None:
    """The split that a file's or folder's name stands for."""
    return _SPLIT_NAMES.get(name.lower())


def class_name(text: str) -> str:
    """One spelling for accents, which macOS and Windows store differently."""
    return unicodedata.normalize("NFC", text)


def note_left_out(names: Sequence[str], what: str) -> None:
    if names:
        shown = ", ".join(map(repr, names[:3])) + ", …" * (len(names) > 3)
        logging.getLogger(__name__).warning("Left out %d %s: %s", len(names), what, shown)

"""Listing the files that a person means to be there."""

import os
from pathlib import Path

from fewshot_cert.data.image_reader import SUFFIXES

_SYSTEM_NAMES = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"}


def _visible(folder: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        shown = [e for e in entries if e.name[0] != "." and e.name.lower() not in _SYSTEM_NAMES]
    return sorted(shown, key=lambda entry: entry.name)


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in _visible(folder) if entry.is_dir()]


def image_files(folder: str | Path) -> list[str]:
    """The images in a folder and below it, as strings, which are much cheaper than paths."""
    found: list[str] = []
    for entry in _visible(folder):
        if entry.is_dir():
            found += image_files(entry.path)
        elif entry.name.lower().endswith(SUFFIXES):
            found.append(entry.path)
    return found

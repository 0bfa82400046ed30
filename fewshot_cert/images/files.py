"""Listing the image files that a person means: in a folder for each class, or with no labels."""

import glob
import hashlib
import json
import logging
import os
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from fewshot_cert.errors import InputError, readable
from fewshot_cert.images.reader import SUFFIXES, Pixels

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
_OWN_RECORDS = {"run.json": "identity", "sweep.json": "overrides"}  # with a key that each has
_REPORT_MARK = b'<section id="settings">\n<h2>Settings</h2>'


def support_files(
    folder: Path, *, queries: Sequence[Path] = (), output: Path | None = None, least: int = 2
) -> dict[str, list[str]]:
    """The images of each class, which is named after its folder.

    `queries` and `output` are the run's other places, which must not be taken for classes.
    """
    if not folder.is_dir():
        raise InputError(f"there is no folder '{folder}': give `support` a folder for each class")
    note_loose_images([folder])
    inner = [path for path in class_subfolders(folder) if not _holds_only_results(path, output)]
    splits = [path for path in inner if split_named(path.name)]
    if 1 < len(splits) == len(inner) or any(_holds_only_folders(path) for path in splits):
        raise InputError(
            f"'{folder}' is divided into splits such as '{splits[0].name}', which are not classes: "
            f"give the split that has the support images, such as '{splits[0]}'"
        )
    asked = {path.resolve() for path in queries}
    # Of two folders, both can only be classes.
    if len(inner) > 2 and (both := [path for path in inner if path.resolve() in asked]):
        raise InputError(
            f"'{both[0]}' holds the images to label, but as a folder of `support` it would be a "
            f"class too: move it out or, if it is a class, give images='{both[0] / '*'}'"
        )
    named = [(class_name(path.name), path) for path in inner]
    classes: dict[str, list[str]] = {}
    for (label, _), files in zip(named, class_images(named), strict=True):
        classes.setdefault(label, []).extend(files)
    if len(classes) < least:
        raise InputError(
            f"classifying needs at least two classes, but '{folder}' has {len(classes)}: put each "
            "class's images in a folder inside it"
        )
    return classes


def image_files(*places: Path) -> list[str]:
    """Files, the images in folders and below them, and what patterns such as *.jpg match."""
    found: list[str] = []
    for place in places:
        if place.exists() and not place.is_dir():
            found.append(os.fspath(place))
            continue
        matches = [str(place)] if place.exists() else sorted(glob.glob(str(place), recursive=True))
        if not matches:
            raise InputError(f"there is no '{place}': give `images` a file or a folder")
        files = [file for m in matches for file in (all_files(m) if os.path.isdir(m) else [m])]
        note_left_out([file for file in files if not is_image(file)], "files that are not images")
        if not (images := [file for file in files if is_image(file)]):
            raise InputError(
                f"there are no images in '{place}': add some, or choose other `images`"
            )
        found += images
    return list({os.path.abspath(file): file for file in found}.values())


def class_images(classes: Sequence[tuple[str, Path]]) -> list[list[str]]:
    """For each label and folder, the images in the folder and below it."""
    found, others = [], []
    for label, folder in classes:
        files = all_files(folder)
        if not (images := [file for file in files if is_image(file)]):
            raise InputError(f"class '{label}' has 0 images in '{folder}': add some, or remove it")
        found.append(images)
        others += [file for file in files if not is_image(file)]
    note_left_out(others, "files that are not images")
    return found


class Duplicates:
    """Notices one picture in two places that should have none in common, such as two classes."""

    def __init__(self) -> None:
        self._first: dict[bytes, tuple[str, str]] = {}
        self._pairs: list[tuple[str, str]] = []

    def add(self, pixels: Pixels, name: str, place: str) -> None:
        digest = hashlib.sha1(pixels.tobytes()).digest()
        earlier, earlier_place = self._first.setdefault(digest, (name, place))
        if earlier_place != place:
            self._pairs.append((readable(earlier), readable(name)))

    def remarks(self, places: str) -> list[str]:
        """A sentence about those that were noticed since the last call, if any were."""
        pairs, self._pairs = self._pairs, []
        return [same_image_remark(places, pairs)] if pairs else []


def same_image_remark(places: str, pairs: Sequence[tuple[str, str]]) -> str:
    shown = "; ".join(f"{first!r} and {second!r}" for first, second in pairs[:3])
    more = f"; and {len(pairs) - 3:,} more" * (len(pairs) > 3)
    return f"The same image is in {places}: {shown}{more}."


def visible(folder: str | Path) -> list[os.DirEntry[str]]:
    """A folder's entries by name, without hidden and system ones."""
    with os.scandir(folder) as entries:
        shown = [e for e in entries if e.name[0] != "." and e.name.lower() not in _SYSTEM_NAMES]
    return sorted(shown, key=lambda entry: entry.name)


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in visible(folder) if entry.is_dir()]


def class_subfolders(folder: Path) -> list[Path]:
    """Like `subfolders`, where a link that leads nowhere may be a missing class."""
    return [Path(entry) for entry in visible(folder) if _is_folder(entry)]


def all_files(folder: str | Path, above: frozenset[str] = frozenset()) -> list[str]:
    """The files in a folder and below it, but for the results of runs.

    They are strings, which are much cheaper than paths.
    """
    real = os.path.realpath(folder)
    if real in above:  # a link back to a folder that is being listed
        return []
    entries = visible(folder)
    names = {entry.name for entry in entries}
    if any(_is_own_record(Path(folder, name)) for name in names & _OWN_RECORDS.keys()):
        return []
    if "report.html" in names and is_own_report(Path(folder, "report.html")):
        entries = [entry for entry in entries if entry.name not in ("report", "report.html")]
    found: list[str] = []
    for entry in entries:
        found += all_files(entry.path, above | {real}) if _is_folder(entry) else [entry.path]
    return found


def is_own_report(page: Path) -> bool:
    """Whether this is a report on benchmark runs, which can be made again from their records."""
    return page.is_file() and _REPORT_MARK in page.read_bytes()


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def split_named(name: str) -> str | None:
    """The split that a file's or folder's name stands for."""
    return _SPLIT_NAMES.get(name.lower())


def class_name(text: str) -> str:
    """One spelling for accents, which macOS and Windows store differently."""
    return unicodedata.normalize("NFC", readable(text))


def note_loose_images(folders: Iterable[Path]) -> None:
    loose = [entry.path for folder in folders for entry in visible(folder) if is_image(entry.name)]
    note_left_out(sorted(loose), "images that are in no class's folder")


def note_left_out(names: Sequence[str], what: str) -> None:
    if names:
        shown = ", ".join(repr(readable(name)) for name in names[:3]) + ", …" * (len(names) > 3)
        note(f"Left out {len(names)} {what}: {shown}")


def note(*remarks: str) -> None:
    for remark in remarks:
        logging.getLogger(__name__).warning("%s", remark)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    """An image that is missing is reported when it is read, so that it costs no other."""
    if entry.is_symlink() and not is_image(entry.name) and not os.path.exists(entry):
        raise InputError(
            f"'{entry.path}' is a link to '{os.readlink(entry)}', which is missing: mend the link, "
            "or remove it"
        )
    return entry.is_dir()


def _holds_only_folders(folder: Path) -> bool:
    return bool(subfolders(folder)) and not any(is_image(entry.name) for entry in visible(folder))


def _holds_only_results(folder: Path, output: Path | None) -> bool:
    if all_files(folder):
        return False
    is_above_output = output is not None and output.resolve().is_relative_to(folder.resolve())
    return is_above_output or any(path.is_file() for path in folder.rglob("[!.]*.json"))


def _is_own_record(path: Path) -> bool:
    with suppress(OSError, ValueError, TypeError):
        return {"format", _OWN_RECORDS[path.name]} <= {*json.loads(path.read_bytes())}
    return False

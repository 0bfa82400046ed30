"""One folder a class: alone, inside train/val/test folders, or beside lists of classes."""

from pathlib import Path

from fewshot_cert.data.layouts import Known
from fewshot_cert.data.layouts.tables import read_class_list
from fewshot_cert.data.source import Picture, Source, declared_splits, files_source
from fewshot_cert.errors import InputError
from fewshot_cert.images.files import (
    class_images,
    class_name,
    class_subfolders,
    note_left_out,
    note_loose_images,
    split_named,
    subfolders,
    visible,
)

ClassFolder = tuple[str, Path, str | None]  # label, folder, split


def class_folders(folder: Path, known: Known) -> Source | None:
    listed_in = subfolders if known else class_subfolders  # a benchmark may be a subset
    inner = listed_in(folder)
    # CIFAR has a class called "train", so a split's folder is one that holds folders.
    splits = [path for path in inner if split_named(path.name) and subfolders(path)]
    classes: list[ClassFolder] = [
        (class_name(path.name), path, split_named(parent.name) if splits else None)
        for parent in splits or [folder]
        for path in listed_in(parent)
    ]
    if known:
        if not any(label in known for label, _, _ in classes):
            return None
        note_left_out([c[0] for c in classes if c[0] not in known], "classes of no split")
        classes = [c for c in classes if c[0] in known]
    if not classes:
        return None
    if splits:
        note_left_out([str(path) for path in inner if path not in splits], "folders of no split")
    elif listed := _listed_splits(folder):
        absent = listed.keys() - {label for label, _, _ in classes} - known.keys()
        if absent:
            raise InputError(f"class '{min(absent)}' is listed, but '{folder}' has no such folder")
        classes = [(label, path, listed.get(label)) for label, path, _ in classes]
    note_loose_images({folder, *splits})
    return files_source(folder, _pictures(classes))


def alphabet_folders(folder: Path, known: Known) -> Source | None:
    """Omniglot: `images_background` and `images_evaluation`, or the alphabets themselves."""
    halves = [path for path in subfolders(folder) if path.name.startswith("images_")]
    classes: list[ClassFolder] = [
        (label, character, None)
        for half in halves or [folder]
        if "_small" not in half.name  # these repeat part of the background set
        for alphabet in subfolders(half)
        for character in subfolders(alphabet)
        if (label := f"{alphabet.name}/{character.name}") in known
    ]
    return files_source(folder, _pictures(classes)) if classes else None


def _listed_splits(folder: Path) -> dict[str, str]:
    for place in (folder, folder.parent / "splits" / "bertinetto"):
        lists = [
            (label, split)
            for path in map(Path, visible(place) if place.is_dir() else [])
            if path.suffix.lower() == ".txt" and (split := split_named(path.stem))
            for label in read_class_list(path)
        ]
        if lists:
            return declared_splits(lists, place)
    return {}


def _pictures(classes: list[ClassFolder]) -> list[Picture]:
    found = class_images([(label, folder) for label, folder, _ in classes])
    return [
        Picture(label, file, file, split)
        for (label, _, split), files in zip(classes, found, strict=True)
        for file in files
    ]

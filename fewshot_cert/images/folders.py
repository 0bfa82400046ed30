"""A user's own image files: in a folder for each class, or with no labels."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from fewshot_cert.errors import InputError
from fewshot_cert.images.files import (
    all_files,
    class_name,
    is_image,
    note_left_out,
    subfolders,
    visible,
)


def support_files(folder: Path) -> dict[str, list[str]]:
    """The images of each class, which is named after its folder."""
    if not folder.is_dir():
        raise InputError(f"there is no folder '{folder}': give `support` a folder for each class")
    note_loose_images([folder])
    named = [(class_name(path.name), path) for path in subfolders(folder)]
    classes: dict[str, list[str]] = {}
    for (label, _), files in zip(named, class_images(named), strict=True):
        classes.setdefault(label, []).extend(files)
    if len(classes) < 2:
        raise InputError(
            f"classifying needs at least two classes, but '{folder}' has {len(classes)}: put each "
            "class's images in a folder inside it"
        )
    return classes


def image_files(path: Path) -> list[str]:
    """The file itself, or the images in a folder and below it."""
    if not path.exists():
        raise InputError(f"there is no '{path}': give `images` a file or a folder")
    if not path.is_dir():
        return [os.fspath(path)]
    files = all_files(path)
    note_left_out([file for file in files if not is_image(file)], "files that are not images")
    if images := [file for file in files if is_image(file)]:
        return images
    raise InputError(f"there are no images in '{path}': add some, or set `images` to another")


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


def note_loose_images(folders: Iterable[Path]) -> None:
    loose = [entry.path for folder in folders for entry in visible(folder) if is_image(entry.name)]
    note_left_out(sorted(loose), "images that are in no class's folder")

"""A user's own image files: in a folder for each class, or with no labels."""

import os
from pathlib import Path

from fewshot_cert.data.layouts.class_folders import class_pictures
from fewshot_cert.data.layouts.files import all_files, is_image, note_left_out
from fewshot_cert.data.source import Picture, files_source
from fewshot_cert.data.splits import Split, assemble
from fewshot_cert.data.store import open_store
from fewshot_cert.errors import InputError


def support_files(folder: Path) -> dict[str, list[str]]:
    """The images of each class, which is named after its folder."""
    if not folder.is_dir():
        raise InputError(f"there is no folder '{folder}': give `support` a folder for each class")
    classes: dict[str, list[str]] = {}
    for picture in class_pictures(folder):
        classes.setdefault(picture.label, []).append(picture.name)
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


def unlabelled_split(path: Path, *, image_size: int, channels: int) -> Split:
    """All those images, as a training split with one class."""
    source = files_source(path, [Picture("any", file, file) for file in image_files(path)])
    store = open_store(source, image_size=image_size, channels=channels)
    return assemble(str(path), store, {"any": "train"}).splits["train"]

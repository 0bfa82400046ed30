"""A user's own image files: in a folder for each class, or with no labels."""

import os
from pathlib import Path

import numpy as np
import torch

from fewshot_cert.data.layouts.class_folders import class_pictures
from fewshot_cert.data.layouts.files import all_files, is_image, note_left_out
from fewshot_cert.data.reading_ahead import read_images
from fewshot_cert.data.splits import Split
from fewshot_cert.data.store import Store
from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.errors import InputError
from fewshot_cert.progress import progress_bar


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
    """The readable ones of those images, as one class. They stay in memory, out of the cache."""
    files, images = image_files(path), {}
    with progress_bar("decoding images", len(files)) as bar:
        decoded = read_images(files, size=image_size, channels=channels)
        for file, image in zip(files, decoded, strict=True):
            if not isinstance(image, InputError):
                images[file] = image
            bar.update()
    note_left_out([file for file in files if file not in images], "images that can't be read")
    if not images:
        raise InputError(f"no image in '{path}' can be read: save them as JPEG or PNG")
    pixels = np.stack(list(images.values()))
    store = Store(pixels, list(images), {}, {}, fingerprint([torch.from_numpy(pixels)]))
    return Split("train", store, {"any": np.arange(len(pixels))})

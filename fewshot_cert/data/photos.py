"""A user's own photos as splits to train and validate on. They stay in memory, out of the cache."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fewshot_cert.data.splits import Split, split_in_memory
from fewshot_cert.errors import InputError
from fewshot_cert.images.files import image_files, note_left_out, support_files
from fewshot_cert.images.reader import read_image, read_images
from fewshot_cert.progress import progress_bar

_CROPPED_PHOTOS = 20
_CROP_SHARE = 0.6  # of the side
Pictures = Mapping[str, NDArray[np.uint8]]  # by name


def unlabelled_split(path: Path, *, image_size: int, channels: int) -> Split:
    """The readable images there, as one class."""
    pictures = _readable(image_files(path), image_size, channels)
    if not pictures:
        raise InputError(f"no image in '{path}' can be read: save them as JPEG or PNG")
    return split_in_memory("train", {"any": pictures})


def labelled_split(folder: Path, name: str, *, image_size: int, channels: int) -> Split:
    """The readable images of each class, which has a folder of its own."""
    classes = support_files(folder)
    read = _readable([file for files in classes.values() for file in files], image_size, channels)
    if not read:
        raise InputError(f"no image in '{folder}' can be read: save them as JPEG or PNG")
    return split_in_memory(
        name, {c: {f: read[f] for f in fs if f in read} for c, fs in classes.items()}
    )


def crops_as_classes(photos: Split, *, crops: int, image_size: int) -> Split:
    """To validate without labels: each of a few photos is a class, whose images are its crops."""
    rng, classes = np.random.default_rng(0), {}
    chosen = photos.store.pixels[rng.permutation(photos.size)[:_CROPPED_PHOTOS]]
    if len(chosen) == 1:  # its negative is the second class
        chosen = np.concatenate([chosen, 255 - chosen])
    for row, pixels in enumerate(chosen):
        channels, side, _ = pixels.shape
        photo = Image.fromarray(pixels[0] if channels == 1 else pixels.transpose(1, 2, 0))
        length = max(1, round(_CROP_SHARE * side))
        corners = rng.integers(side - length + 1, size=(crops, 2)).tolist()
        parts = (photo.crop((x, y, x + length, y + length)) for x, y in corners)
        classes[f"photo {row}"] = {
            f"photo {row}, crop {number}": read_image(part, size=image_size, channels=channels)
            for number, part in enumerate(parts)
        }
    return split_in_memory("val", classes)


def _readable(files: Sequence[str], image_size: int, channels: int) -> Pictures:
    pictures = {}
    with progress_bar("decoding images", len(files)) as bar:
        decoded = read_images(files, size=image_size, channels=channels, frame="whole")
        for file, image in zip(files, decoded, strict=True):
            if not isinstance(image, InputError):
                pictures[file] = image
            bar.update()
    note_left_out([file for file in files if file not in pictures], "images that can't be read")
    return pictures

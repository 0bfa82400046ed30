"""A user's own photos as a split to train on."""

from pathlib import Path

import numpy as np
import torch

from fewshot_cert.data.splits import Split
from fewshot_cert.data.store import Store
from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.errors import InputError
from fewshot_cert.images.files import note_left_out
from fewshot_cert.images.folders import image_files
from fewshot_cert.images.reading_ahead import read_images
from fewshot_cert.progress import progress_bar


def unlabelled_split(path: Path, *, image_size: int, channels: int) -> Split:
    """The readable images there, as one class. They stay in memory, out of the cache."""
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

"""The files that the docs' examples speak of."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

from fewshot_cert import read_image

COLOURS = {"otter": (90, 50, 20), "seal": (170, 200, 240)}


def photo(animal, number):
    rng = np.random.default_rng(number)
    patches = (COLOURS[animal] + rng.normal(0, 6, (3, 4, 3))).astype(np.uint8)
    return Image.fromarray(patches).resize((120, 90))


def write_photos():
    for animal in COLOURS:
        Path("animals", animal).mkdir(parents=True)
        for number in range(3):
            photo(animal, number).save(f"animals/{animal}/{number}.jpg")
    Path("new").mkdir()
    for path in ("new.jpg", "new/first.jpg"):
        photo("seal", 9).save(path)


def animal_images(size=32):
    paths = sorted(Path("animals").glob("*/*.jpg"))
    images = np.stack([read_image(path, size=size) for path in paths])
    return torch.from_numpy(images), [path.parent.name for path in paths]

"""How long data take: the first opening of each set, later ones, and one training episode."""

import os
import tracemalloc
from collections.abc import Callable
from functools import partial
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from benchmarks.speed.timing import Options, once, seconds, show
from fewshot_cert.data.catalogue import folder_source, open_dataset
from fewshot_cert.data.episodes import Episodes
from fewshot_cert.data.store import Store, open_store

SHAPES = {
    "glyphs": (28, 1),
    "cifar_fs": (32, 3),
    "mini_imagenet": (84, 3),
    "cub": (84, 3),
    "omniglot": (28, 1),
}
FOLDERS, CAMERA_PHOTOS = (2_000, 20_000), 48


def openings(name: str, opened: Callable[[], Store], scratch: Path) -> list[str]:
    os.environ["FEWSHOT_CERT_CACHE"] = str(scratch / name)
    first, store = once(opened)
    return [name, f"{len(store.names):,}", f"{first:.2f}", f"{seconds(opened):.3f}"]


def dataset_store(name: str, root: Path) -> Store:
    side, channels = SHAPES[name]
    dataset = open_dataset(
        name, data_root=root, image_size=side, channels=channels, may_download=False
    )
    return dataset.splits["train"].store


def folder_store(folder: Path) -> Store:
    return open_store(folder_source(folder), image_size=84, channels=3)


def write_folder(folder: Path, images: int) -> None:
    rng = np.random.default_rng(0)
    for index in range(images):
        path = folder / f"class{index // 100}" / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (84, 84, 3), np.uint8)).save(path)


def write_camera_photos(folder: Path) -> None:
    coarse = np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8)
    Image.fromarray(coarse).resize((4000, 3000)).save(photo := BytesIO(), "JPEG", quality=90)
    (folder / "class").mkdir(parents=True)
    for index in range(CAMERA_PHOTOS):
        (folder / "class" / f"{index}.jpg").write_bytes(photo.getvalue())


def episode_seconds(root: Path) -> float:
    split = open_dataset("glyphs", data_root=root, image_size=84, channels=3).splits["train"]
    episodes = Episodes(split, ways=5, shots=5, queries=15, seed=0)
    return seconds(lambda: split.pixels(np.hstack([(one := episodes[0]).support, one.query])))


def allocated(folder: Path, cache: Path) -> float:
    """The most that Python holds during a first opening, in MB."""
    os.environ["FEWSHOT_CERT_CACHE"] = str(cache)
    tracemalloc.start()
    folder_store(folder)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return peak


def report(options: Options) -> None:
    with TemporaryDirectory() as place:
        scratch = Path(place)
        root = options.data_root or scratch
        names = [name for name in SHAPES if name == "glyphs" or (root / name).exists()]
        rows = [
            openings(name, partial(dataset_store, name, root), scratch)
            for name in options.among(names)
        ]
        peaks = []
        for images in options.among(FOLDERS):
            write_folder(folder := scratch / f"{images}_photos", images)
            rows.append(openings("84×84 JPEG files", partial(folder_store, folder), scratch))
            peaks.append(f"{allocated(folder, scratch / 'traced'):.1f} MB")
        if not options.quick:
            write_camera_photos(folder := scratch / "camera")
            rows.append(openings("12-megapixel JPEG files", partial(folder_store, folder), scratch))
        show("Opening data", ["set", "images", "first, s", "later, s"], rows)
        print(f"\nOn the JPEG files Python holds at most {' and '.join(peaks)}")
        print(f"An episode of 100 images at 84×84: {1000 * episode_seconds(root):.2f} ms")

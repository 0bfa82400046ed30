"""One pickle a split: those of Ren et al. and learn2learn, and those of MetaOptNet."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fewshot_cert.data.layouts import Known
from fewshot_cert.data.layouts.safe_pickle import load_pickle
from fewshot_cert.data.source import Picture, Source, files_signature
from fewshot_cert.errors import InputError

Labeller = Callable[[dict[str, Any], str], tuple[np.ndarray, dict[int, str]]]
"""(a pickle's content, its split) → (the images, the class of each row that has one)"""


def ren_pickles(folder: Path, known: Known) -> Source | None:
    def labelled(content: dict[str, Any], split: str) -> tuple[np.ndarray, dict[int, str]]:
        classes = content["class_dict"].items()
        return content["image_data"], {row: _text(c) for c, rows in classes for row in rows}

    names = {"train": ["train"], "val": ["val", "validation"], "test": ["test"]}
    return _source(folder, "mini-imagenet-cache-{}.pkl", names, labelled)


def metaoptnet_mini_imagenet(folder: Path, known: Known) -> Source | None:
    def labelled(content: dict[str, Any], split: str) -> tuple[np.ndarray, dict[int, str]]:
        names = {number: _text(c) for c, number in content.get("catname2label", {}).items()}
        return content["data"], _row_labels(content["labels"], names, split)

    # Not train_phase_val or train_phase_test: those hold more images of the training classes.
    names = {"train": ["train_phase_train"], "val": ["val"], "test": ["test"]}
    return _source(folder, "miniImageNet_category_split_{}.pickle", names, labelled)


def metaoptnet_cifar(folder: Path, known: Known) -> Source | None:
    def labelled(content: dict[str, Any], split: str) -> tuple[np.ndarray, dict[int, str]]:
        # The numbers are taken for CIFAR-100's only if all are classes of this split.
        names = {number: c for number, c in enumerate(sorted(known)) if known[c] == split}
        fitting = set(map(int, content["labels"])) <= names.keys()
        return content["data"], _row_labels(content["labels"], names if fitting else {}, split)

    names = {"train": ["train"], "val": ["val"], "test": ["test"]}
    return _source(folder, "CIFAR_FS_{}.pickle", names, labelled)


def pickled_pictures(path: Path, split: str | None, labelled: Labeller) -> Iterator[Picture]:
    content = load_pickle(path)
    try:
        images, labels = labelled({_text(key): v for key, v in content.items()}, split or "")
        if images.dtype != np.uint8 or images.shape[3:] != (3,):
            raise TypeError(f"images are {images.dtype} {images.shape}, not uint8 (N, H, W, 3)")
        for row, label in labels.items():
            yield Picture(label, f"{path}#{row}", Image.fromarray(images[row]), split)
    except (LookupError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"'{path}' doesn't hold what its name says: {error!r}") from error


def _source(
    folder: Path, pattern: str, names: dict[str, list[str]], labelled: Labeller
) -> Source | None:
    files = {
        split: path
        for split, spellings in names.items()
        for spelling in spellings
        if (path := folder / pattern.format(spelling)).is_file()
    }
    if not files:
        return None
    return Source(
        str(folder / pattern.format("*")),
        files_signature(files.values()),
        lambda: (
            p for split, path in files.items() for p in pickled_pictures(path, split, labelled)
        ),
    )


def _row_labels(numbers: Any, names: dict[int, str], split: str) -> dict[int, str]:
    """A class without a name is called by its split and number, since numbers can start anew."""
    return {row: names.get(int(n), f"{split}/{int(n)}") for row, n in enumerate(numbers)}


def _text(name: str | bytes) -> str:
    return name.decode("latin1") if isinstance(name, bytes) else str(name)

"""A data set as three disjoint sets of classes over one store."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewshot_cert.data.source import SPLITS
from fewshot_cert.data.store import Store
from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.errors import InputError
from fewshot_cert.images.files import same_image_remark
from fewshot_cert.images.reader import Pixels

ImageIds = NDArray[np.int64]  # a row of the store, plus its length for each quarter turn

_HELD_OUT_SHARE = 0.2
_SAMPLES_A_CLASS = 8


@dataclass(frozen=True)
class Split:
    """Classes, and the ids of their images."""

    name: str
    store: Store
    classes: dict[str, ImageIds]
    held: Tensor | None = None  # the store's pixels, on a device

    def pixels(self, ids: ImageIds) -> Tensor:
        """The uint8 images, of shape (*ids.shape, C, H, W)."""
        turns, rows = np.divmod(ids, len(self.store.names))
        if self.held is None:
            images = torch.from_numpy(np.take(self.store.pixels, rows, axis=0))
        else:
            images = self.held[torch.from_numpy(rows)]
        for count in set(turns.flat) - {0}:
            turned = torch.from_numpy(turns == count)
            images[turned] = images[turned].rot90(int(count), dims=(-2, -1))
        return images

    def image_name(self, image_id: int) -> str:
        return self.store.names[image_id % len(self.store.names)]

    @property
    def size(self) -> int:
        return sum(map(len, self.classes.values()))


@dataclass(frozen=True)
class Dataset:
    name: str
    splits: dict[str, Split]
    assignment: dict[str, str]  # the split of each class, before any rotations
    departure: str | None = None  # how it differs from the benchmark of that name

    @property
    def title(self) -> str:
        """The name that outputs give it."""
        return f"{self.name} ({self.departure})" if self.departure else self.name


def class_samples(store: Store) -> dict[str, list[str]]:
    """Digests of a few images of each class, by which it can be recognised under another name."""
    return {
        label: [store.image_digests[row] for row in rows[:_SAMPLES_A_CLASS]]
        for label, rows in store.rows.items()
    }


def renamed(
    splits: Mapping[str, str], samples: Mapping[str, Sequence[str]], store: Store
) -> dict[str, str]:
    """The earlier split of each class of the store: by its images or, failing that, by its name."""
    owners: dict[str, list[str]] = defaultdict(list)
    for label in splits:
        for digest in samples.get(label, ()):
            owners[digest].append(label)
    found = {}
    for label, rows in store.rows.items():
        votes = Counter(owner for row in rows for owner in owners.get(store.image_digests[row], ()))
        if (earlier := max([label, *votes], key=votes.__getitem__)) in splits:
            found[label] = splits[earlier]
    return found


def shared_images(dataset: Dataset) -> list[str]:
    """A remark on any image that is in two splits, and one on any in two classes of one split."""
    store = dataset.splits["test"].store
    first: dict[str, tuple[str, int]] = {}
    pairs: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for label, split in dataset.assignment.items():
        for row in store.rows[label]:
            other, earlier = first.setdefault(store.image_digests[row], (label, row))
            if other != label:
                places = "two classes" if dataset.assignment[other] == split else "two splits"
                pairs[places].append((store.names[earlier], store.names[row]))
    return [same_image_remark(places, found) for places, found in pairs.items()]


def assemble(
    name: str,
    store: Store,
    splits: Mapping[str, str],
    *,
    rotations: bool = False,
    departure: str | None = None,
) -> Dataset:
    """The data set of those classes of the store that `splits` gives a split."""
    assignment = {label: splits[label] for label in store.rows if label in splits}
    classes: dict[str, dict[str, ImageIds]] = {split: {} for split in SPLITS}
    for label, split in assignment.items():
        for turns in range(4 if rotations else 1):
            turned = f"{label}/turned{90 * turns}" if turns else label
            classes[split][turned] = np.array(store.rows[label]) + turns * len(store.names)
    return Dataset(name, {s: Split(s, store, classes[s]) for s in SPLITS}, assignment, departure)


def hold_out_classes(splits: Mapping[str, str], *, ways: int) -> dict[str, str]:
    """Fill an empty validation or test split with a fifth of the training classes, or `ways`.

    The choice depends on the classes' names, and on no seed.
    """
    empty = [split for split in ("test", "val") if split not in splits.values()]
    pool = [label for label, split in splits.items() if split == "train"]
    pool.sort(key=lambda label: hashlib.sha256(ascii(label).encode()).digest())
    if empty and len(pool) < (len(empty) + 1) * ways:
        raise InputError(
            f"there are {len(pool)} classes to share among train, {' and '.join(empty[::-1])}, but "
            f"{ways}-way episodes need {(len(empty) + 1) * ways}: lower `ways` or add classes"
        )
    size = max(ways, int(_HELD_OUT_SHARE * len(pool)))
    held = {c: split for i, split in enumerate(empty) for c in pool[i * size : (i + 1) * size]}
    return {**splits, **held}


def split_in_memory(name: str, classes: Mapping[str, Mapping[str, Pixels]]) -> Split:
    """From each class's images, by their names."""
    pixels = np.stack([image for pictures in classes.values() for image in pictures.values()])
    names = [file for pictures in classes.values() for file in pictures]
    store = Store(pixels, names, {}, {}, fingerprint([torch.from_numpy(pixels)]))
    ends = np.cumsum([len(pictures) for pictures in classes.values()])
    rows = np.split(np.arange(len(pixels)), ends[:-1])
    return Split(name, store, dict(zip(classes, rows, strict=True)))

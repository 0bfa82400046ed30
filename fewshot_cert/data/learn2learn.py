"""learn2learn's data sets and its task sampler. The library is optional."""

import contextlib
import io
import random
import uuid
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import TensorDataset

from fewshot_cert.data.episodes import Episodes
from fewshot_cert.data.source import Picture, Source
from fewshot_cert.data.splits import ImageIds, Split
from fewshot_cert.errors import InputError

_IMAGES_THAT_SHOW_THE_SCALE = 64


def import_learn2learn() -> ModuleType:
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # gym, which it imports, prints a notice
            import learn2learn
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"this needs learn2learn, which doesn't import ({error}): `make learn2learn` makes "
            "an environment with it"
        ) from error
    return learn2learn


def datasets_source(
    datasets: Mapping[str | None, Any], *, place: str, signature: str | None = None
) -> Source:
    """Data sets of (image, label) items, such as a MetaDataset, by split or under None.

    Without a `signature` there is no telling whether they changed, so they are decoded afresh.
    """

    def pictures() -> Iterator[Picture]:
        for split, dataset in datasets.items():
            prefix = f"{split}/" if split else ""  # each split numbers its classes from 0
            first = [dataset[i][0] for i in range(min(len(dataset), _IMAGES_THAT_SHOW_THE_SCALE))]
            top = 255 if any(np.asarray(image).max() > 1 for image in first) else 1
            for index in range(len(dataset)):
                image, label = dataset[index][:2]
                name = f"{place} {prefix}#{index}"
                label = label.item() if hasattr(label, "item") else label
                yield Picture(f"{prefix}{label}", name, _as_image(image, top, name), split)

    size = sum(map(len, datasets.values()))
    return Source(place, signature or uuid.uuid4().hex, pictures, size)


def _as_image(image: Any, top: int, name: str) -> Image.Image:
    """A PIL image, a tensor (C, H, W) or an array (H, W, C), with values from 0 to `top`."""
    if isinstance(image, Image.Image):
        return image
    values = np.asarray(image)
    if isinstance(image, torch.Tensor) and image.ndim == 3:
        values = values.transpose(1, 2, 0)
    values = values[..., 0] if values.shape[2:] == (1,) else values
    if values.ndim < 2 or values.shape[2:] not in ((), (3,), (4,)):
        raise InputError(f"{name} has shape {tuple(np.shape(image))}, which is not an image's")
    if not 0 <= values.min() <= values.max() <= top:
        raise InputError(f"{name} has pixels outside [0, {top}]: leave out any normalisation")
    scale = 1 if values.dtype == np.uint8 else 255 / top
    return Image.fromarray(np.rint(values * scale).astype(np.uint8))


class TasksetEpisodes(Episodes):
    """Episodes that learn2learn's Taskset draws. Here the queries do depend on `shots`."""

    def __init__(self, split: Split, **options: Any) -> None:
        super().__init__(split, **options)
        data = import_learn2learn().data
        sizes = torch.tensor([len(ids) for ids in split.classes.values()])
        self._ids = np.concatenate(list(split.classes.values()))
        self._classes = torch.repeat_interleave(sizes).tolist()
        dataset = data.MetaDataset(
            TensorDataset(torch.from_numpy(self._ids)),
            indices_to_labels=dict(enumerate(self._classes)),
        )
        choose = data.transforms.FusedNWaysKShots(dataset, self.ways, self.queries + self.shots)
        self._taskset = data.Taskset(dataset, [choose], task_collate=np.array)

    def _draw(self, seed: int) -> tuple[tuple[str, ...], ImageIds]:
        state = random.getstate()  # a Taskset knows only the global generator
        try:
            random.seed(seed)
            rows = self._taskset.sample().reshape(self.ways, -1)
        finally:
            random.setstate(state)
        return tuple(self._labels[self._classes[row]] for row in rows[:, 0]), self._ids[rows]

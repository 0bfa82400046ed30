"""A data set as three disjoint sets of classes over one store."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewshot_cert.data.store import Store

ImageIds = NDArray[np.int64]


@dataclass(frozen=True)
class Split:
    """Classes, and the ids of their images."""

    name: str
    store: Store
    classes: dict[str, ImageIds]

    def pixels(self, ids: ImageIds) -> Tensor:
        """The uint8 images, of shape (*ids.shape, C, H, W)."""
        return torch.from_numpy(np.take(self.store.pixels, ids, axis=0))

    def image_name(self, image_id: int) -> str:
        return self.store.names[image_id]

    @property
    def size(self) -> int:
        return sum(map(len, self.classes.values()))


@dataclass(frozen=True)
class Dataset:
    name: str
    splits: dict[str, Split]
    subset: bool  # whether it is only part of the benchmark of that name

    @property
    def title(self) -> str:
        """The name that outputs give it."""
        return f"{self.name} (subset)" if self.subset else self.name

"""Episodes whose queries come from a fixed pool, so that many episodes need few draws."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fewshot_cert.data.episodes import Episodes
from fewshot_cert.data.splits import ImageIds, Split
from fewshot_cert.errors import InputError
from fewshot_cert.smoothing.noise import derived_seed


class PooledEpisodes(Episodes):
    """The pool is spread evenly over the classes. Supports are any other images of the class."""

    def __init__(self, split: Split, *, pool: int, **options: Any) -> None:
        super().__init__(split, **options)
        if pool < self.ways * self.queries:
            raise InputError(
                f"a `pool` of {pool} can't fill an episode of {self.ways * self.queries} queries"
            )
        rng = np.random.default_rng(derived_seed(self._seed, "pool", split.name))
        chosen = rng.permutation(len(self._labels))[: pool // self.queries]
        self._labels = [self._labels[index] for index in chosen]
        share, extra = divmod(pool, len(chosen))
        self._pool = {
            label: rng.permutation(split.classes[label])[: share + (place < extra)]
            for place, label in enumerate(self._labels)
        }

    def _images(self, label: str, rng: np.random.Generator) -> ImageIds:
        queries = rng.permutation(self._pool[label])[: self.queries]
        others = rng.permutation(self.split.classes[label])[: self.queries + self.shots]
        return np.concatenate([queries, others[(others[:, None] != queries).all(1)][: self.shots]])


def pool_lacks_classes(settings: Mapping[str, Any], classes: int) -> bool:
    """Whether the pool has room for only some classes, whose choice then adds to the error."""
    return bool(settings["pool"]) and settings["pool"] // settings["queries"] < classes

"""Episodes that depend on their seed and number alone."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fewshot_cert.data.splits import ImageIds, Split, split_in_memory
from fewshot_cert.defaults import configured
from fewshot_cert.errors import InputError
from fewshot_cert.images.reader import DEFAULT_FRAME, Pixels
from fewshot_cert.smoothing.fitted import Label
from fewshot_cert.smoothing.images import Images, as_batch, unit_pixels
from fewshot_cert.smoothing.noise import derived_seed
from fewshot_cert.smoothing.support import plain_labels


@dataclass(frozen=True)
class Episode:
    labels: tuple[str, ...]
    support: ImageIds  # (ways, shots)
    query: ImageIds  # (ways, queries)


class Episodes:
    """An endless, numbered series of episodes from one split.

    The queries don't depend on `shots`, and fewer shots are a part of more. With `one_alphabet`,
    an episode's classes are named "alphabet/character" and share their alphabet and rotation.
    """

    def __init__(
        self,
        split: Split,
        *,
        ways: int,
        shots: int,
        queries: int,
        seed: int,
        queries_setting: str = "queries",
        one_alphabet: bool = False,
    ) -> None:
        if len(split.classes) < ways:
            raise InputError(
                f"the {split.name} split has {len(split.classes)} classes, but a {ways}-way "
                f"episode needs {ways}: lower `ways` or add classes"
            )
        for label, images in split.classes.items():
            if len(images) < shots + queries:
                raise InputError(
                    f"class '{label}' has {len(images)} images, but {shots} shots + {queries} "
                    f"queries need {shots + queries}: lower `{queries_setting}` or `shots`, or "
                    "add images"
                )
        self.split, self.ways, self.shots, self.queries = split, ways, shots, queries
        self._seed = seed
        self._labels = list(split.classes)
        self._one_alphabet = one_alphabet
        self._require_an_alphabet()

    @classmethod
    def from_images(cls, images: Images, labels: Iterable[Label], **options: Any) -> "Episodes":
        """Episodes from labelled images that are in memory.

        Args:
            images: uint8, or floats in [0, 1], of shape (N, C, H, W). They are kept at 8 bits.
            labels: the class of each.
            options: `ways`, `shots`, `queries` and `seed`; by default 5, 5, 1 and 0.

        Returns:
            An endless, numbered series of episodes.

        Example:
            >>> Episodes.from_images(images, labels, ways=2, shots=1)[0].support.shape
            (2, 1)
        """
        batch, names = as_batch(images, None, DEFAULT_FRAME), plain_labels(labels)
        if not 0 < len(batch) == len(names):
            raise InputError(f"{len(batch)} images need as many labels, got {len(names)}")
        pixels = (255 * unit_pixels(batch)).round().byte().cpu().numpy()
        classes: dict[str, dict[str, Pixels]] = defaultdict(dict)
        for row, name in enumerate(names):
            classes[str(name)][f"image {row}"] = pixels[row]
        given = {**configured("common"), **configured("train")}
        shape = {key: given[key] for key in ("ways", "shots", "queries", "seed")}
        return cls(split_in_memory("val", classes), **shape | options)

    def __getitem__(self, number: int) -> Episode:
        labels, images = self._draw(derived_seed(self._seed, "episode", self.split.name, number))
        return Episode(labels, support=images[:, self.queries :], query=images[:, : self.queries])

    def _draw(self, seed: int) -> tuple[tuple[str, ...], ImageIds]:
        """The classes, and a row of queries and then shots for each."""
        rng = np.random.default_rng(seed)
        among = self._labels
        if self._one_alphabet:
            among = self._alphabets[rng.integers(len(self._alphabets))]
        labels = tuple(among[index] for index in rng.choice(len(among), self.ways, replace=False))
        return labels, np.stack([self._images(label, rng) for label in labels])

    def _images(self, label: str, rng: np.random.Generator) -> ImageIds:
        return rng.permutation(self.split.classes[label])[: self.queries + self.shots]

    @cached_property
    def _alphabets(self) -> list[list[str]]:
        """The classes of each alphabet that has enough for an episode."""
        alphabets = defaultdict(list)
        for label in self._labels:
            alphabet, *names = label.split("/")
            alphabets[alphabet, *names[1:]].append(label)
        return [labels for labels in alphabets.values() if len(labels) >= self.ways]

    def _require_an_alphabet(self) -> None:
        if self._one_alphabet and not self._alphabets:
            raise InputError(
                f"no alphabet of the {self.split.name} split has {self.ways} characters: lower "
                "`ways`, or leave out `one_alphabet`"
            )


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

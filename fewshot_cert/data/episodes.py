"""Episodes that depend on their seed and number alone."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fewshot_cert.data.splits import ImageIds, Split
from fewshot_cert.errors import InputError
from fewshot_cert.smoothing.noise import derived_seed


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

"""From noisy embeddings and a linear head to the margins that the bounds read.

A class beats rival k on a draw when the margin Z_k exceeds the threshold t_k.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from torch import Tensor

from fewshot_cert.bounds import Array
from fewshot_cert.encoders.fingerprint import fingerprint

Indices = NDArray[np.intp]

_ALL = slice(None)
Label = str | int

# Differences this small, relative to the weights, may be rounding. They never count as a win.
_ROUNDING = 1e-6


class Summaries:
    def __init__(self) -> None:
        self._totals: dict[Hashable, dict[int, Any]] = {}
        self._latest: dict[Hashable, tuple[Hashable, Array]] = {}

    def total(self, name: Hashable, count: int, of_block: Callable[[slice], Array]) -> Array:
        """A sum over the first `count` draws. It goes on from the nearest one that is known."""
        known = self._totals.setdefault(name, {0: 0})
        if count not in known:
            start = max(earlier for earlier in known if earlier < count)
            known[count] = known[start] + of_block(slice(start, count))
        return known[count]

    def latest(self, name: Hashable, version: Hashable, compute: Callable[[], Array]) -> Array:
        """Any other statistic, kept until another version of it is asked for."""
        if name not in self._latest or self._latest[name][0] != version:
            self._latest[name] = version, compute()
        return self._latest[name][1]


@dataclass(frozen=True)
class Rivals:
    """The classes that could beat one class."""

    classes: Indices
    distances: Array  # ‖w_a − w_k‖
    thresholds: Array  # t_k, inside (−1, 1)

    @property
    def highest_threshold(self) -> float:
        return float(self.thresholds.max(initial=-1))


class PairwiseMargins:
    """The margins on a fixed number of draws. Each statistic has one entry for each rival."""

    def __init__(
        self, index: int, rivals: Rivals, projections: Array, totals: Array, summaries: Summaries
    ) -> None:
        self.rivals, self.thresholds, self.count = rivals, rivals.thresholds, projections.shape[1]
        self._index, self._projections = index, projections
        self._totals, self._summaries = totals, summaries

    def values(self, among: Indices | slice = _ALL, draws: slice = _ALL) -> Array:
        """Z, of shape (rivals, draws)."""
        gaps = self._projections[self.rivals.classes[among], draws]  # a copy
        np.subtract(self._projections[self._index, draws], gaps, out=gaps)
        gaps /= self.rivals.distances[among, None]
        return gaps.clip(-1, 1, out=gaps)

    def rough_means(self) -> Array:
        """The mean of Z but for clamping, at no cost for each draw. For ranking only."""
        gaps = self._totals[self._index] - self._totals[self.rivals.classes]
        return gaps / (self.count * self.rivals.distances)

    def means(self) -> Array:
        """The mean of Z. Not even its rounding depends on what was asked before."""
        name = (self._index, "means")
        return self._summaries.latest(name, self.count, lambda: self.values().mean(axis=1))

    def wins(self, by: float = 0.0) -> Array:
        """The number of draws with Z > t + `by`."""

        def counted(draws: slice) -> Array:
            return (self.values(draws=draws) > self.thresholds[:, None] + by).sum(axis=1)

        return self._summaries.total((self._index, "wins", by), self.count, counted)

    def moments(self) -> Array:
        """Two rows: the means of Z and of Z²."""

        def summed(draws: slice) -> Array:
            margins = self.values(draws=draws)
            return np.array([margins.sum(axis=1), np.einsum("ij,ij->i", margins, margins)])

        return self._summaries.total((self._index, "moments"), self.count, summed) / self.count

    def quantiles(self, ranks: NDArray[np.int64]) -> Array:
        """Z at these ranks, counted from 1 and upwards."""

        def picked() -> Array:
            margins = self.values()
            margins.sort()
            return margins[:, ranks - 1]

        return self._summaries.latest(
            (self._index, "quantiles"), (self.count, ranks.tobytes()), picked
        )


class LinearHead:
    """Scores ⟨w_k, e⟩ + b_k for labelled classes: all that the certifier knows of a head."""

    def __init__(self, weights: Tensor, biases: Tensor, labels: Sequence[Label]) -> None:
        self.weights = weights.detach().double()
        self.biases: Array = biases.detach().cpu().double().numpy()
        self.labels = tuple(labels)
        self.fingerprint = fingerprint([self.weights, biases, self.labels])
        self._weights: Array = self.weights.cpu().numpy()
        self.longest = float(np.linalg.norm(self._weights, axis=1).max())
        self._rivals: dict[int, Rivals | None] = {}

    def best_label(self, embedding: Tensor) -> Label:
        """The class with the highest score, with no smoothing and no guarantee."""
        return self.labels[int((self._weights @ embedding.cpu().numpy() + self.biases).argmax())]

    def rivals(self, index: int) -> Rivals | None:
        """The rivals of a class, or None if one of them can never be beaten."""
        if index not in self._rivals:
            self._rivals[index] = self._find_rivals(index)
        return self._rivals[index]

    @cached_property
    def easiest_threshold(self) -> float | None:
        """The highest threshold of the class where that is lowest: −1 if it has no rivals."""
        each = (self._find_rivals(index) for index in range(len(self.labels)))
        return min((r.highest_threshold for r in each if r), default=None)

    def _find_rivals(self, index: int) -> Rivals | None:
        distances = cdist(self._weights[index, None], self._weights)[0]
        deficits = self.biases - self.biases[index]
        rounding = _ROUNDING * self.longest
        can_win = deficits >= -distances - rounding
        can_win[index] = False
        distances, deficits = distances[can_win], deficits[can_win]
        if (distances <= rounding).any():
            return None
        thresholds = np.maximum(deficits / distances, -1) + _ROUNDING
        if (thresholds >= 1).any():
            return None
        return Rivals(np.flatnonzero(can_win), distances, thresholds)


class Draws:
    """One image's noisy embeddings so far, kept as their projections on one head's weights."""

    def __init__(self, head: LinearHead) -> None:
        self.head = head
        self.count = 0
        self._projections = np.empty((len(head.labels), 0))
        self._summaries = Summaries()

    def extend(self, embeddings: Tensor) -> None:
        projections = (self.head.weights.to(embeddings.device) @ embeddings.T).cpu().numpy()
        start, stop = self.count, self.count + len(embeddings)
        if stop > self._projections.shape[1]:
            grown = np.empty((len(projections), 2 * stop))
            grown[:, :start] = self._projections[:, :start]
            self._projections = grown
        self._projections[:, start:stop] = projections
        self.count = stop

    def mean_scores(self, count: int) -> Array:
        """Of each class, on the first `count` draws."""
        return self._totals(count) / count + self.head.biases

    def margins(self, index: int, count: int) -> PairwiseMargins | None:
        """A class against its rivals on exactly the first `count` draws, unless it can't win."""
        rivals = self.head.rivals(index)
        if rivals is None:
            return None
        projections = self._projections[:, : self.count][:, :count]
        return PairwiseMargins(index, rivals, projections, self._totals(count), self._summaries)

    def votes(self, count: int) -> tuple[Array, Array]:
        """How many of the first draws each class wins outright, and how many up to rounding."""

        def counted(block: slice) -> Array:
            scores = self._projections[:, block] + self.head.biases[:, None]
            on_top = scores >= scores.max(axis=0) - 2 * _ROUNDING * self.head.longest
            return np.stack([on_top & (on_top.sum(axis=0) == 1), on_top]).sum(axis=2)

        outright, possible = self._summaries.total("votes", count, counted)
        return outright, possible

    def _totals(self, count: int) -> Array:
        return self._summaries.total("sums", count, lambda b: self._projections[:, b].sum(axis=1))

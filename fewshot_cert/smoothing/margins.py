"""From noisy embeddings and a fitted head to the margins that the bounds read.

A class beats rival k on a draw when the margin Z_k exceeds the threshold t_k.
"""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fewshot_cert.bounds import Array
from fewshot_cert.smoothing.fitted import ROUNDING, FittedHead, Indices, LinearHead, Rivals

_ALL = slice(None)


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


class PairwiseMargins:
    """The margins on a fixed number of draws. Each statistic has one entry for each rival."""

    def __init__(
        self, index: int, rivals: Rivals, scores: Array, totals: Array, summaries: Summaries
    ) -> None:
        self.rivals, self.thresholds, self.count = rivals, rivals.thresholds, scores.shape[1]
        self._index, self._scores = index, scores
        self._totals, self._summaries = totals, summaries

    def values(self, among: Indices | slice = _ALL, draws: slice = _ALL) -> Array:
        """Z, of shape (rivals, draws)."""
        gaps = self.rivals.gaps(self._scores[:, draws], among)
        gaps /= self.rivals.distances[among, None]
        return gaps.clip(-1, 1, out=gaps)

    def rough_means(self) -> Array:
        """About the mean of Z, and never less but for clamping, at no cost for each draw."""
        return self.rivals.gaps(self._totals, _ALL) / (self.count * self.rivals.distances)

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


class Draws:
    """One image's noisy embeddings so far, kept as one head's scores of them."""

    def __init__(self, head: FittedHead) -> None:
        self.head = head
        self.count = 0
        self._scores = np.empty((0, 0))
        self._summaries = Summaries()

    def extend(self, embeddings: Tensor) -> None:
        scores = self.head.scores(embeddings).cpu().numpy()
        start, stop = self.count, self.count + len(embeddings)
        if stop > self._scores.shape[1]:
            grown = np.empty((len(scores), 2 * stop))
            if start:
                grown[:, :start] = self._scores[:, :start]
            self._scores = grown
        self._scores[:, start:stop] = scores
        self.count = stop

    def mean_scores(self, count: int) -> Array:
        """Of each outcome, on the first `count` draws. They say which to try first."""
        return self.head.ranking(self._totals(count) / count)

    def margins(self, index: int, count: int) -> PairwiseMargins | None:
        """A class against its rivals on exactly the first `count` draws, unless it can't win."""
        if count > self.count:
            raise ValueError(f"a look at {count} draws can't be taken after {self.count}")
        rivals = self.head.rivals(index)
        if rivals is None:
            return None
        scores = self._scores[:, : self.count][:, :count]
        return PairwiseMargins(index, rivals, scores, self._totals(count), self._summaries)

    def votes(self, count: int) -> tuple[Array, Array]:
        """How many of the first draws each class wins outright, and how many up to rounding."""

        head = self.head
        assert isinstance(head, LinearHead)

        def counted(block: slice) -> Array:
            scores = self._scores[:, block] + head.biases[:, None]
            on_top = scores >= scores.max(axis=0) - 2 * ROUNDING * head.longest
            return np.stack([on_top & (on_top.sum(axis=0) == 1), on_top]).sum(axis=2)

        outright, possible = self._summaries.total("votes", count, counted)
        return outright, possible

    def _totals(self, count: int) -> Array:
        return self._summaries.total("sums", count, lambda b: self._scores[:, b].sum(axis=1))

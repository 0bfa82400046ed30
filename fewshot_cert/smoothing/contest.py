"""One class against its rivals. It beats rival k on a draw when the margin Z_k exceeds t_k."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fewshot_cert.bounds import Array
from fewshot_cert.smoothing.summaries import Summaries

Indices = NDArray[np.intp]

_ALL = slice(None)


@dataclass(frozen=True)
class Rivals:
    """The classes that could beat one class."""

    classes: Indices
    distances: Array  # ‖w_a − w_k‖
    thresholds: Array  # t_k, inside (−1, 1)

    @property
    def highest_threshold(self) -> float:
        return float(self.thresholds.max(initial=-1))


class Contest:
    """The margins on a fixed number of draws. Each statistic has one entry for each rival."""

    def __init__(
        self, index: int, rivals: Rivals, projections: Array, totals: Array, summaries: Summaries
    ) -> None:
        self.rivals, self.thresholds, self.count = rivals, rivals.thresholds, projections.shape[1]
        self._index, self._projections = index, projections
        self._totals, self._summaries = totals, summaries

    def margins(self, among: Indices | slice = _ALL, draws: slice = _ALL) -> Array:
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
        return self._summaries.latest(name, self.count, lambda: self.margins().mean(axis=1))

    def wins(self, by: float = 0.0) -> Array:
        """The number of draws with Z > t + `by`."""

        def counted(draws: slice) -> Array:
            return (self.margins(draws=draws) > self.thresholds[:, None] + by).sum(axis=1)

        return self._summaries.total((self._index, "wins", by), self.count, counted)

    def moments(self) -> Array:
        """Two rows: the means of Z and of Z²."""

        def summed(draws: slice) -> Array:
            margins = self.margins(draws=draws)
            return np.array([margins.sum(axis=1), np.einsum("ij,ij->i", margins, margins)])

        return self._summaries.total((self._index, "moments"), self.count, summed) / self.count

    def quantiles(self, ranks: NDArray[np.int64]) -> Array:
        """Z at these ranks, counted from 1 and upwards."""

        def picked() -> Array:
            margins = self.margins()
            margins.sort()
            return margins[:, ranks - 1]

        return self._summaries.latest(
            (self._index, "quantiles"), (self.count, ranks.tobytes()), picked
        )

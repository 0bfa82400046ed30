"""95% intervals for a protocol's figures.

Queries of one episode succeed and fail together. So do those of one image, which share its draws.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit

from fewshot_cert.bounds import Array
from fewshot_cert.bounds.intervals import clopper_pearson_lower, clopper_pearson_upper

_TAIL = 0.025


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None  # None when one episode can't give an interval
    high: float | None


class Clusters:
    """The episode and the image of each query."""

    def __init__(self, episodes: ArrayLike, images: ArrayLike) -> None:
        self._groupings = [np.unique(ids, return_inverse=True)[1] for ids in (episodes, images)]
        self.episodes, self.images = (int(grouping.max()) + 1 for grouping in self._groupings)
        self._freedom = min(self.episodes, self.images) - 1

    def share(self, hits: Array) -> Estimate:
        """Clopper–Pearson at the number of independent queries that would vary as much.

        Unlike a t interval it stays inside [0, 1], and has a width when the share is 0 or 1.
        """
        share = float(hits.mean())
        effective = float(self.images if self._freedom else 1)
        if self._freedom and 0 < share < 1:
            few_clusters = (ndtri(_TAIL) / stdtrit(self._freedom, _TAIL)) ** 2
            fewest = 1 / (1 / self.episodes + 1 / self.images)
            with np.errstate(divide="ignore"):
                effective = few_clusters * share * (1 - share) / self._variance(hits)
            effective = float(np.clip(effective, fewest, len(hits)))
        low = clopper_pearson_lower(share * effective, effective, _TAIL)
        high = clopper_pearson_upper(share * effective, effective, _TAIL)
        return Estimate(share, low.item(), high.item())

    def mean(self, values: Array) -> Estimate:
        """A t interval for a quantity that is never negative."""
        mean = float(values.mean())
        if not (self._freedom and np.isfinite(mean)):
            return Estimate(mean, None, None)
        width = self._half_width(values)
        return Estimate(mean, max(mean - width, 0.0), mean + width)

    def difference(self, gains: Array) -> Estimate:
        """A t interval for the mean of −1, 0 and 1, which has a width even where none differ."""
        mean = float(gains.mean())
        if not self._freedom:
            return Estimate(mean, None, None)
        width = max(self._half_width(gains), self.share(np.zeros_like(gains)).high or 0)
        return Estimate(mean, max(mean - width, -1.0), min(mean + width, 1.0))

    def _half_width(self, values: Array) -> float:
        return float(-stdtrit(self._freedom, _TAIL) * np.sqrt(self._variance(values)))

    def _variance(self, values: Array) -> np.float64:
        """Of the mean: clustered by episode, plus by image, less what both of them count."""
        errors = (values - values.mean()) / len(values)
        sums = [np.bincount(grouping, errors) for grouping in self._groupings]
        by_episode, by_image, by_query = (
            len(parts) / (len(parts) - 1) * np.square(parts).sum() for parts in (*sums, errors)
        )
        return max(by_episode + by_image - by_query, by_episode, by_image)

"""95% intervals for a protocol's figures. Episodes are the independent units, not queries."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from fewshot_cert.bounds import Array
from fewshot_cert.bounds.intervals import clopper_pearson_lower, clopper_pearson_upper

_TAIL = 0.025


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None  # None when one episode can't give an interval
    high: float | None


def share_estimate(per_episode: Array, *, queries: int) -> Estimate:
    """Clopper–Pearson at the number of independent queries that would vary as the episodes do.

    Unlike a t interval it stays inside [0, 1], and has a width when the share is 0 or 1.
    """
    episodes, share = len(per_episode), float(per_episode.mean())
    effective = float(queries if episodes > 1 else 1)
    if np.ptp(per_episode) > 0:
        variance = per_episode.var(ddof=1) / episodes
        few_episodes = (ndtri(_TAIL) / stdtrit(episodes - 1, _TAIL)) ** 2
        effective = float(np.clip(few_episodes * share * (1 - share) / variance, episodes, queries))
    low = clopper_pearson_lower(share * effective, effective, _TAIL)
    high = clopper_pearson_upper(share * effective, effective, _TAIL)
    return Estimate(share, low.item(), high.item())


def mean_estimate(per_episode: Array) -> Estimate:
    """A t interval for a quantity that is never negative."""
    episodes, mean = len(per_episode), float(per_episode.mean())
    if episodes < 2:
        return Estimate(mean, None, None)
    width = float(-stdtrit(episodes - 1, _TAIL) * per_episode.std(ddof=1) / np.sqrt(episodes))
    return Estimate(mean, max(mean - width, 0.0), mean + width)

"""A threshold on nearness that bounds false accepts under attack. Radii are in units of σ."""

import math

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri

from fewshot_cert.bounds import Array
from fewshot_cert.bounds.intervals import survival_band


def draws_needed(radius: float, level: float) -> int:
    """The fewest for which `highest_median` has a bound."""
    return math.ceil(math.log(level) / math.log(min(ndtr(radius), 1 - 1e-16)))


def highest_median(similarities: Array, radius: float, level: float) -> Array:
    """For each row of draws, a bound on its median anywhere within the radius.

    That median is at most the Φ(radius)-quantile here, which an order statistic bounds.
    """
    from scipy.stats import binom  # slow to import

    rank = int(binom.ppf(1 - level, similarities.shape[1], ndtr(radius))) + 1
    return np.sort(similarities)[:, rank - 1]


def highest_mean(similarities: Array, radius: float, level: float) -> Array:
    """Likewise for the mean, from the least that the mean of the negatives can be."""
    ranks, survival = survival_band(similarities.shape[1], level)
    steps = np.diff(np.sort(-similarities)[:, ranks - 1], prepend=-1.0)
    return 1 - steps @ ndtr(ndtri(survival) - radius)


def impostors_needed(rate: float) -> int:
    return math.ceil(1 / rate - 1)


def conformal_rank(impostors: int, rate: float) -> int:
    """From 1 and upwards. A new impostor lies above the one at this rank at most at this rate."""
    return min(math.ceil((impostors + 1) * (1 - rate)), impostors)


def confident_rate(impostors: int, rank: int, confidence: float) -> float:
    """The rate that holds for the calibration at hand, and not only on average over them."""
    return float(betaincinv(impostors - rank + 1, rank, confidence))

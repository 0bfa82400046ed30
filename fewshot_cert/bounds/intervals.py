"""Confidence bounds, and optimistic guesses at what they could be after more draws.

The guesses, whose names start with `hoped`, only decide when to give up.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv, ndtr, ndtri

from fewshot_cert.bounds import Array

_BAND_RANKS = 24
_BAND_TOP = 0.97
_TOO_LOW = 0.01  # the chance that a guess is too low


def hoeffding_width(n: float, level: float, *, span: float) -> float:
    """How far a mean of n independent values, in an interval of length `span`, may err one way."""
    return float(span * np.sqrt(-np.log(level) / (2 * n)))


def clopper_pearson_lower(successes: ArrayLike, n: float, level: float) -> Array:
    """Lower bound on the success probability of a binomial."""
    k = np.asarray(successes, dtype=np.float64)
    # NaN comes from no successes, or from a level too small for the solver. Zero always holds.
    return np.nan_to_num(betaincinv(k, n - k + 1, level), nan=0.0)


def clopper_pearson_upper(successes: ArrayLike, n: float, level: float) -> Array:
    """Upper bound on the success probability of a binomial."""
    return 1 - clopper_pearson_lower(n - np.asarray(successes, dtype=np.float64), n, level)


@lru_cache(maxsize=1024)
def survival_band(n: int, level: float) -> tuple[NDArray[np.int64], Array]:
    """Ranks i_j (from 1) and values p_j with P(Z ≥ Z_(i_j)) ≥ p_j for all j at once."""
    grid = ndtr(np.linspace(ndtri(1 / (n + 1)), ndtri(_BAND_TOP), _BAND_RANKS))
    ranks = np.unique(np.clip(np.rint(n * grid), 1, n)).astype(np.int64)
    return ranks, clopper_pearson_lower(n - ranks + 1, n, level / len(ranks))


def squared_distance_width(pairs: float, level: float, *, length: float) -> float:
    """Half-width of a two-sided interval on ‖E f − c‖², from paired values ⟨f − c, f′ − c⟩.

    With ‖f‖ ≤ 1 and ‖c‖ ≤ `length`, they span at most 2 + 2·length + length²/2.
    """
    return hoeffding_width(pairs, level / 2, span=2 + 2 * length + length**2 / 2)


def hoped_probability(successes: ArrayLike, n: int, *, final_n: int, level: float) -> Array:
    """The Clopper–Pearson bound at `final_n` draws, if the first n were unlucky."""
    probability = clopper_pearson_upper(successes, n, _TOO_LOW)
    return clopper_pearson_lower(probability * final_n, final_n, level)


def hoped_mean(values: Array, *, final_n: int, level: float) -> Array:
    """The best that a lower bound on each row's mean could be at `final_n` draws, likewise."""
    errors = ndtri(level) / np.sqrt(final_n) - ndtri(_TOO_LOW) / np.sqrt(values.shape[1])
    return values.mean(axis=1) + errors * values.std(axis=1)

"""Optimistic guesses at what more draws could show. They decide when to give up, nothing else."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from fewshot_cert.bounds import Array
from fewshot_cert.bounds.intervals import clopper_pearson_lower, clopper_pearson_upper

_TOO_LOW = 0.01  # the chance that a guess is too low


def hoped_probability(successes: ArrayLike, n: int, *, final_n: int, level: float) -> Array:
    """The Clopper–Pearson bound at `final_n` draws, if the first n were unlucky."""
    probability = clopper_pearson_upper(successes, n, _TOO_LOW)
    return clopper_pearson_lower(probability * final_n, final_n, level)


def hoped_mean(values: Array, *, final_n: int, level: float) -> Array:
    """The best that a lower bound on each row's mean could be at `final_n` draws, likewise."""
    errors = ndtri(level) / np.sqrt(final_n) - ndtri(_TOO_LOW) / np.sqrt(values.shape[1])
    return values.mean(axis=1) + errors * values.std(axis=1)

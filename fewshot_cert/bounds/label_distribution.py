"""What counts of drawn labels prove about their distribution. Classes are on the last axis."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr, ndtri

from fewshot_cert.bounds import Array
from fewshot_cert.bounds.intervals import clopper_pearson_lower, clopper_pearson_upper

_HALVINGS = 50


def probability_box(counts: NDArray[np.int64], n: int, level: float) -> tuple[Array, Array]:
    """Lower and upper bounds on every probability, from n draws a row. All hold at once."""
    each = level / (2 * counts.size)
    return clopper_pearson_lower(counts, n, each), clopper_pearson_upper(counts, n, each)


def mean_probability_upper(successes: int, n: int, level: float) -> float:
    """Upper bound on the mean success probability of n independent draws that may differ in it.

    Such a count has lighter tails than a binomial (Hoeffding 1956), so Clopper–Pearson holds, but
    only a whole count away from the mean. Hence the cap on the level, and the case of one failure.
    """
    level = min(level, 0.25)
    return (
        1 - level / n if successes == n - 1 else clopper_pearson_upper(successes, n, level).item()
    )


def largest_entropy(lower: Array, upper: Array) -> Array:
    """The most Shannon entropy, in nats, of a distribution in the box: that of the flattest."""
    height, step = np.zeros_like(lower[..., :1]), 1.0
    for _ in range(_HALVINGS):
        step /= 2
        height += step * (np.clip(height + step, lower, upper).sum(axis=-1, keepdims=True) <= 1)
    return entr(np.clip(height, lower, upper)).sum(axis=-1)


def top_two(lower: Array, upper: Array) -> tuple[Array, Array]:
    """A lower bound on the leading class's probability, and an upper bound on any other's."""
    first = lower.max(axis=-1)
    leads = np.arange(lower.shape[-1]) == lower.argmax(axis=-1)[..., None]
    return first, np.minimum(np.where(leads, 0, upper).max(axis=-1), 1 - first)


def total_variation_mode_radius(first: Array, second: Array) -> Array:
    """Radius, in units of σ, within which p₁ − p₂ > 2·TV, so that the mode is unchanged."""
    return 2 * ndtri(0.5 + np.maximum(first - second, 0) / 4)


def gaussian_mode_radius(first: Array, second: Array) -> Array:
    """Radius, in units of σ, within which the mode is unchanged, by Neyman–Pearson."""
    return np.maximum(ndtri(first) - ndtri(second), 0) / 2

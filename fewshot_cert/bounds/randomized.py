"""The bounds on a randomized classifier (Pinot et al.). Radii are in units of σ.

They say how far the distribution of its label can move, what counts of drawn labels prove about
that distribution, and what follows for its adversarial risk and its generalisation gap.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.distance import cdist
from scipy.special import entr, ndtr, ndtri

from fewshot_cert.bounds import Array
from fewshot_cert.bounds.intervals import clopper_pearson_lower, clopper_pearson_upper

_HALVINGS = 50


def gaussian_total_variation(radius: ArrayLike) -> Array:
    return 2 * ndtr(np.divide(radius, 2)) - 1


def gaussian_renyi(radius: ArrayLike, order: ArrayLike) -> Array:
    """Order 1 is the Kullback–Leibler divergence."""
    return np.multiply(order, np.square(radius)) / 2


def total_variation_from_renyi(divergence: ArrayLike) -> Array:
    """The total variation that a Rényi divergence of any order from 1 allows.

    The first bound is Gilardoni's and the second follows from Vajda's.
    """
    ratio = np.multiply(divergence, 4 / 9)
    when_small = 1.5 * np.sqrt(np.expm1(np.log1p(ratio) / 2))
    return np.minimum(when_small, np.tanh(np.add(divergence, 1) / 2))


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


def total_variation_risk(risk: float, total_variation: Array) -> Array:
    return np.minimum(risk + total_variation, 1)


def renyi_risk(risk: float, divergence: Array, order: Array) -> Array:
    """(e^ε·R)^((β − 1)/β), from a Rényi divergence ε of order β."""
    return np.exp(np.minimum(divergence + np.log(risk), 0) * (1 - 1 / order))


def best_renyi_order(risk: float, radius: Array) -> Array:
    """The order at which Gaussian noise gives the least `renyi_risk`, for a positive radius."""
    return np.maximum(np.sqrt(-2 * np.log(risk)) / radius, 1)


def entropy_risk(risk: float, divergence: Array, entropies: Array) -> Array:
    """R + 1 − e^−ε·E e^−H, from a Kullback–Leibler divergence ε and each image's entropy H."""
    return np.minimum(risk + 1 - np.exp(-divergence) * np.exp(-entropies).mean(), 1)


def gaussian_risk(risks: Array, radius: Array) -> Array:
    """E Φ(Φ⁻¹(R) + radius), by Neyman–Pearson.

    `risks` is each image's own or, since this is concave in R, just their mean.
    """
    return ndtr(ndtri(risks) + radius[:, None]).mean(axis=1)


def greedy_cover(points: Array, radius: float) -> NDArray[np.bool_]:
    """Which of the points (n, D) are the centres of ℓ2 balls that cover them all."""
    centres, covered = np.zeros((2, len(points)), dtype=bool)
    for index, point in enumerate(points):
        if not covered[index]:
            centres[index] = True
            covered[index:] |= cdist(point[None], points[index:])[0] <= radius
    return centres


def rademacher_bound(balls: Array, classes: int, n: int, total_variation: Array) -> Array:
    """For the losses of all classifiers that move by at most `total_variation` within a ball."""
    return np.sqrt(balls * classes / n) + total_variation


def generalisation_gap(rademacher: Array, n: int, level: float) -> Array:
    """How far the risk may exceed its mean over n independent, identically distributed inputs."""
    return 2 * rademacher + 3 * np.sqrt(np.log(2 / level) / (2 * n))

"""Upper bounds on a randomized classifier's adversarial risk, at a radius in units of σ.

Each grows with `risk`, so an upper bound on the risk may stand in for it.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from fewshot_cert.bounds import Array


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

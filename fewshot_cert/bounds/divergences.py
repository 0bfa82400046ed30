"""How far N(x + δ, σ²I) is from N(x, σ²I), for ‖δ‖₂ up to a radius in units of σ.

No function of a noisy image can move further, so these also bound a randomized classifier's output.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from fewshot_cert.bounds import Array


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

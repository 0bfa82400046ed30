"""The covering-number bound on a randomized classifier's generalisation gap."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from fewshot_cert.bounds import Array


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

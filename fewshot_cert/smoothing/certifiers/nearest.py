"""The least, over all rivals, of the larger of two radii, without working out each of them."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from fewshot_cert.bounds import Array
from fewshot_cert.smoothing.contest import Indices

Weakest = tuple[int, float]
"""Among some rivals, the position of the one with the least radius, and that radius."""


def weakest(radii: Array) -> Weakest:
    position = int(radii.argmin())
    return position, max(0.0, float(radii[position]))  # NaN becomes 0


def least_of_larger(
    rivals: int,
    first: Callable[[Indices], Weakest],
    larger: Callable[[int, float], float],
    floors: Callable[[], Array],
) -> float:
    """Every rival is shown to have one radius that is at least the result.

    Args:
        first: the first radius, of the weakest of the given rivals.
        larger: from a rival and its first radius, the larger of its two.
        floors: for all rivals, values that their second radii are sure to reach.
    """
    least, unsettled, floors = math.inf, np.arange(rivals), cache(floors)
    while len(unsettled):
        position, radius = first(unsettled)
        if radius < least:
            least = min(least, larger(int(unsettled[position]), radius))
        if radius >= least:
            break
        unsettled = np.delete(unsettled, position)
        unsettled = unsettled[~(floors()[unsettled] >= least)]
    return least

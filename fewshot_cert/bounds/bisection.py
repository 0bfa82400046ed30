"""Root finding that errs on the safe side."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_HALVINGS = 36


def last_that_holds(holds: Callable[[Array], NDArray[np.bool_]], low: Array, high: Array) -> Array:
    """The largest point of each [low, high] at which `holds` was seen true; `low` if at none.

    Unlike a general root finder, it never returns a point past the root.
    """
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        held = holds(middle)
        low, high = np.where(held, middle, low), np.where(held, high, middle)
    return low

"""What counts as a number in an argument: Python's and numpy's, but no bool and no NaN."""

import math
from numbers import Integral, Real


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)

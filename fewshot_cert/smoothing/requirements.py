"""Refusing counts and radii that make no sense."""

from collections.abc import Sequence

import numpy as np

from fewshot_cert.errors import InputError
from fewshot_cert.smoothing.arguments import is_number, is_whole


def require_counts(least: int, **counts: int) -> None:
    for name, count in counts.items():
        if not is_whole(count) or count < least:
            raise InputError(f"`{name}` must be a whole number from {least}, got {count!r}")


def require_radius(radius: float) -> None:
    if not (is_number(radius) and radius >= 0):
        raise InputError(f"`radius` must be a number from 0, got {radius!r}")


def checked_radii(radii: float | Sequence[float] | None) -> tuple[float, ...] | None:
    """Ascending, and each once."""
    if radii is None:
        return None
    given = np.array(radii, dtype=object).ravel().tolist()
    if not given or not all(is_number(radius) and radius > 0 for radius in given):
        raise InputError(f"`radii` must be a list of positive numbers, got {radii!r}")
    return tuple(sorted(set(map(float, given))))

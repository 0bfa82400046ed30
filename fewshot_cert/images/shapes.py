"""The images that an encoder may be given."""

import math
from collections.abc import Sequence

from fewshot_cert.errors import InputError

LARGEST_SIDE = 1024
_MOST_VALUES = 16 * LARGEST_SIDE**2


def checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """(channels, height, width), if it is within the limit."""
    if len(shape) != 3 or not all(type(size) is int and size >= 1 for size in shape):
        raise InputError(f"an image's shape must be three whole numbers from 1, got {shape!r}")
    if math.prod(shape[1:]) > LARGEST_SIDE**2 or math.prod(shape) > _MOST_VALUES:
        raise InputError(
            f"images of shape {tuple(shape)} are past the limit of {LARGEST_SIDE}×{LARGEST_SIDE} "
            "pixels, with 16 channels at that size: resize them, or lower `image_size`"
        )
    return tuple(shape)

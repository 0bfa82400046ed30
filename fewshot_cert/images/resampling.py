"""Resizing as a linear map, whose norm says what a radius is worth in the file's own pixels."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import sparse

FILTER = Image.Resampling.BICUBIC
_REACH = 4  # of that filter, in pixels of the coarser side
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_ROUNDING = 1 + 1e-5  # of float32


class Resampled(NamedTuple):
    pixels: NDArray[np.float32]  # (C, H, W), in [0, 1]
    stretch: float  # a change to the file's pixels moves these by at most so many times its length


def resampled(
    image: Image.Image, size: int, channels: int, *, is_grey: bool, crop: bool
) -> Resampled:
    """Each channel x of an RGB image becomes clamp(V x Hᵀ). Clamping moves nothing apart."""
    spans = [min(image.size)] * 2 if crop else image.size
    left, top = ((whole - span) / 2 for whole, span in zip(image.size, spans, strict=True))
    box = (left, top, left + spans[0], top + spans[1])
    planes = np.stack(
        [np.array(band.convert("F").resize((size, size), FILTER, box)) for band in image.split()]
    )
    if channels == 1:
        planes = np.tensordot(_LUMA, planes, 1)[None]
    # A grey file's one channel is copied to three, and grey weighs those three.
    mixing = math.sqrt(channels) if is_grey else np.linalg.norm(_LUMA) if channels == 1 else 1
    norms = _norm(image.width, *box[::2], size) * _norm(image.height, *box[1::2], size)
    return Resampled((planes / 255).clip(0, 1), float(_ROUNDING * mixing * norms))


@lru_cache(256)
def _norm(length: int, start: float, stop: float, size: int) -> float:
    """Of the matrix that Pillow uses along one axis, which is read off by resizing combs."""
    step = (stop - start) / size
    period = math.ceil(_REACH * max(step, 1)) + 4  # so that no output sees two teeth
    combs = np.arange(length) % period == np.arange(period)[:, None]
    seen = Image.fromarray(combs.astype(np.float32)).resize(
        (size, period), FILTER, (start, 0, stop, period)
    )
    first = np.floor(start + (np.arange(size) + 0.5) * step - period / 2).astype(int)
    columns = first + (np.arange(period)[:, None] - first) % period
    rows = np.broadcast_to(np.arange(size), columns.shape)
    entries = np.asarray(seen, np.float64).ravel(), (rows.ravel(), columns.ravel() - first.min())
    matrix = sparse.csr_array(entries)
    return math.sqrt(np.linalg.eigvalsh((matrix @ matrix.T).toarray())[-1])

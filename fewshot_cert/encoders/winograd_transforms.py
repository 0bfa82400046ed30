"""The linear maps into and out of the domain where Winograd's convolution is a plain product."""

import math
from functools import cache, lru_cache, partial, reduce
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fewshot_cert.bounds import Array
from fewshot_cert.encoders.sparse_product import SparseMatrix

_POINTS = (1, 0, -1, 2, -0.5, -2, 0.5)  # more of them would round too much
TILES = range(2, len(_POINTS))


class Transform(NamedTuple):
    """Along one side of the maps, and then along the other."""

    first: SparseMatrix
    second: SparseMatrix

    def __call__(self, rows: Tensor) -> Tensor:
        return self.second @ (self.first @ rows)


@lru_cache(maxsize=64)
def map_transforms(
    tile: int, count: int, sides: tuple[int, ...], cropped: tuple[int, ...], dtype: torch.dtype
) -> tuple[Transform, Transform]:
    """From a row for each (image, y, x) to one for each (frequency, image, tile); and back,
    to maps whose sides are `cropped`.

    Padding, cutting into tiles and cropping are all part of the matrices, so nothing is copied.
    What is added to the first frequency is added to every output.
    """
    (in_y, out_y), (in_x, out_x) = map(partial(_along_a_side, tile), sides, cropped)
    span, (tall, _), (wide, _) = tile + 2, in_y.shape, in_x.shape
    places = np.arange(count * tall * wide).reshape(count, tall // span, span, -1, span)
    by_frequency = places.transpose(2, 4, 0, 1, 3).ravel()
    images, lines, given, kept = map(sparse.eye_array, (count, count * tall, sides[1], cropped[1]))
    inward = _kron(images, in_y, given), _kron(lines, in_x)[by_frequency]
    outward = _kron(lines, out_x)[:, by_frequency], _kron(images, out_y, kept)
    there, back = (Transform(*(SparseMatrix(m, dtype) for m in ms)) for ms in (inward, outward))
    return there, back


def transformed_filters(tile: int, weight: Tensor) -> Tensor:
    """From (filters, channels, 3, 3) to (frequencies, channels, filters)."""
    _, matrix, _ = _toom_cook(tile)
    both_sides = torch.from_numpy(np.kron(matrix, matrix)).to(weight.dtype)
    taps = weight.permute(2, 3, 1, 0)
    return (both_sides @ taps.reshape(9, -1)).view(-1, *taps.shape[2:])


def _along_a_side(tile: int, side: int, cropped: int) -> tuple[sparse.sparray, sparse.sparray]:
    inward, _, outward = _toom_cook(tile)
    tiles = sparse.eye_array(math.ceil(cropped / tile))
    pixels = np.add.outer(np.arange(0, cropped, tile), np.arange(-1, tile + 1)).ravel()
    cutting = sparse.csr_array(pixels[:, None] == np.arange(side))
    return _kron(tiles, inward) @ cutting, _kron(tiles, outward)[:cropped]


def _kron(*matrices: sparse.sparray | Array) -> sparse.sparray:
    return reduce(lambda left, right: sparse.kron(left, right, format="csr"), matrices)


@cache
def _toom_cook(tile: int) -> tuple[Array, Array, Array]:
    """For one side of one tile: the transforms of the input, of the filter, and to the output."""

    def evaluation(terms: int) -> Array:
        """Of a polynomial at the points, and at infinity."""
        finite = np.vander(np.array(_POINTS[: tile + 1], float), terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]])

    inward: Array = np.linalg.inv(evaluation(tile + 2)).T.astype(float)
    inward[np.abs(inward) < 1e-9] = 0  # rounding, which would fill the sparse matrices
    return inward, evaluation(3), evaluation(tile).T

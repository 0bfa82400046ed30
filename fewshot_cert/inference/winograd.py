"""3×3 convolution with fewer multiplications (Lavin and Gray 2016), on a CPU.

A tile of m×m outputs needs (m + 2)² products for each pair of channels, in place of 9m². In float32
the result differs from the direct one by about two parts in a million.
"""

import math
from functools import cache, cached_property, lru_cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, fx, nn

from fewshot_cert.bounds import Array
from fewshot_cert.inference.rewrite import halves
from fewshot_cert.inference.tracing import give_layer, layer_of

# In multiply-adds, roughly as measured on a CPU: to transform a value, and to load a weight.
_TRANSFORM_COST, _LOADING_COST = 24, 16
_WORTHWHILE = 0.8  # of the direct cost
_POINTS = (1, 0, -1, 2, -0.5, -2, 0.5)  # more of them would round too much
TILES = range(2, len(_POINTS))
_SUM = 0


class SparseMatrix:
    """`matrix @ rows` gathers, weighs and sums rows in one pass, on a CPU."""

    def __init__(self, matrix: sparse.sparray, dtype: torch.dtype) -> None:
        self._matrix, self._dtype = sparse.csr_array(matrix), dtype
        self._columns = torch.from_numpy(self._matrix.indices)
        self._row_starts = torch.from_numpy(self._matrix.indptr)
        self._values = torch.from_numpy(self._matrix.data).to(dtype)

    @cached_property
    def transposed(self) -> "SparseMatrix":
        return SparseMatrix(self._matrix.T, self._dtype)

    def __matmul__(self, rows: Tensor) -> Tensor:
        if rows.requires_grad:
            return _Product.apply(self, rows)
        # The checks in `functional.embedding_bag` would take longer than a small product.
        return torch.embedding_bag(
            rows, self._columns, self._row_starts, False, _SUM, False, self._values, True
        )[0]


def use_winograd(traced: fx.GraphModule, batch_size: int) -> None:
    for node in traced.graph.nodes:
        if isinstance(layer := layer_of(traced, node), nn.Conv2d) and is_plain_3x3(layer):
            halved = all(halves(layer_of(traced, user)) for user in node.users)
            give_layer(traced, node, Winograd(layer, batch_size, halved=halved))
    traced.delete_all_unused_submodules()
    traced.recompile()


def is_plain_3x3(layer: nn.Module) -> bool:
    return type(layer) is nn.Conv2d and (
        (layer.kernel_size, layer.stride, layer.dilation, layer.groups, layer.padding_mode)
        == ((3, 3), (1, 1), (1, 1), 1, "zeros")
        and layer.padding in ((1, 1), "same")
    )


class Winograd(nn.Module):
    """Stands in for a fixed convolution that `is_plain_3x3`, where it is faster at `batch_size`.

    If its output is only ever `halved`, it may leave out an odd last row and column.
    """

    def __init__(self, convolution: nn.Conv2d, batch_size: int, *, halved: bool = False) -> None:
        super().__init__()
        self.direct, self._batch_size = convolution.requires_grad_(False), batch_size
        self._halved = halved
        self._filters: dict[int, Tensor] = {}

    def forward(self, maps: Tensor) -> Tensor:
        direct, size = self.direct, self._batch_size
        sides = tuple(side - side % 2 * self._halved for side in maps.shape[-2:])
        tile = best_tile(direct.in_channels, direct.out_channels, sides, size)
        if not tile or maps.ndim != 4:
            return direct(maps)
        if tile not in self._filters:
            self._filters[tile] = transformed_filters(tile, direct.weight)
        return convolve(maps, tile, self._filters[tile], direct.bias, at_once=size, sides=sides)


def convolve(
    maps: Tensor,
    tile: int,
    filters: Tensor,
    bias: Tensor | None,
    *,
    at_once: int,
    sides: tuple[int, ...],
) -> Tensor:
    """With padding of 1 and `transformed_filters`, `at_once` maps at a time.

    The output is channels-last, and cropped to `sides`.
    """

    def of(part: Tensor) -> Tensor:
        count, height, width, channels = part.shape
        inward, outward = map_transforms(tile, count, (height, width), sides, part.dtype)
        products = inward(part.flatten(0, 2)).view((tile + 2) ** 2, -1, channels).bmm(filters)
        if bias is not None:
            products[0].add_(bias)
        return outward(products.flatten(0, 1)).view(count, *sides, -1)

    pixels = maps.permute(0, 2, 3, 1)
    output = (
        of(pixels) if maps.shape[0] <= at_once else torch.cat([*map(of, pixels.split(at_once))])
    )
    return output.permute(0, 3, 1, 2)


@cache
def best_tile(channels: int, filters: int, sides: tuple[int, ...], batch_size: int) -> int | None:
    """The side of the cheapest tile, or None if direct convolution is about as cheap."""
    loading, transforms = _LOADING_COST / batch_size, _TRANSFORM_COST * (1 / channels + 1 / filters)

    def cost(tile: int) -> float:
        tiles = math.prod(math.ceil(side / tile) for side in sides)
        return (tile + 2) ** 2 * (tiles * (1 + transforms) + loading)

    tile = min(TILES, key=cost)
    return tile if cost(tile) < _WORTHWHILE * 9 * (math.prod(sides) + loading) else None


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


class _Product(torch.autograd.Function):
    """PyTorch's own gradient would sort the columns on every call."""

    @staticmethod
    def forward(context: Any, matrix: SparseMatrix, rows: Tensor) -> Tensor:
        context.matrix = matrix
        return matrix @ rows.detach()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, context.matrix.transposed @ gradient.contiguous()

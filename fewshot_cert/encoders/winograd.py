"""3×3 convolution with fewer multiplications (Lavin and Gray 2016), as five matrix products.

A tile of m×m outputs needs (m + 2)² products for each pair of channels, in place of 9m². In float32
the result differs from the direct one by about two parts in a million.
"""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_POINTS = (0, 1, -1, 2, -0.5, -2, 0.5)  # more of them would round too much
_TILES = range(2, len(_POINTS))
# In multiply-adds, roughly as measured on a CPU: to transform a value, and to load a weight.
_TRANSFORM_COST, _LOADING_COST = 50, 16
_WORTHWHILE = 0.9  # of the direct cost


def use_winograd(module: nn.Module, batch_size: int) -> None:
    for name, layer in list(module.named_modules()):
        if isinstance(layer, nn.Conv2d) and is_plain_3x3(layer):
            module.set_submodule(name, Winograd(layer, batch_size))


def is_plain_3x3(layer: nn.Module) -> bool:
    return type(layer) is nn.Conv2d and (
        (layer.kernel_size, layer.stride, layer.dilation, layer.groups, layer.padding_mode)
        == ((3, 3), (1, 1), (1, 1), 1, "zeros")
        and layer.padding in ((1, 1), "same")
    )


class Winograd(nn.Module):
    """Stands in for a convolution that `is_plain_3x3`, where it is faster at `batch_size`."""

    def __init__(self, convolution: nn.Conv2d, batch_size: int) -> None:
        super().__init__()
        self.direct, self._batch_size = convolution, batch_size
        self._filters: dict[int, Tensor] = {}

    def forward(self, maps: Tensor) -> Tensor:
        direct = self.direct
        tile = best_tile(direct.in_channels, direct.out_channels, maps.shape[-2:], self._batch_size)
        if not tile or maps.requires_grad or maps.ndim != 4:
            return direct(maps)
        count, channels, height, width = maps.shape
        span, rows, columns = tile + 2, math.ceil(height / tile), math.ceil(width / tile)
        inward, _, outward = _matrices(tile, maps.dtype)

        margins = (0, 0, 1, columns * tile + 1 - width, 1, rows * tile + 1 - height)
        padded = functional.pad(maps.permute(0, 2, 3, 1), margins)
        tiles = padded.unfold(1, span, tile).unfold(2, span, tile).permute(4, 5, 0, 1, 2, 3)
        spectra = _along_both_sides(inward, tiles).view(span * span, -1, channels)
        tiles = _along_both_sides(outward, torch.bmm(spectra, self._transformed_filters(tile)))

        tiles = tiles.view(tile, tile, count, rows, columns, -1).permute(2, 3, 0, 4, 1, 5)
        output = maps.new_empty(tiles.shape)
        torch.add(tiles, 0 if direct.bias is None else direct.bias.detach(), out=output)
        output = output.view(count, rows * tile, columns * tile, -1)
        return output[:, :height, :width].permute(0, 3, 1, 2)

    def _transformed_filters(self, tile: int) -> Tensor:
        if tile not in self._filters:
            weight = self.direct.weight.detach()
            _, transform, _ = _matrices(tile, weight.dtype)
            filters = _along_both_sides(transform, weight.permute(2, 3, 1, 0))
            self._filters[tile] = filters.view(-1, weight.shape[1], weight.shape[0])
        return self._filters[tile]


@cache
def best_tile(channels: int, filters: int, sides: tuple[int, ...], batch_size: int) -> int | None:
    """The side of the cheapest tile, or None if direct convolution is about as cheap."""
    loading, transforms = _LOADING_COST / batch_size, _TRANSFORM_COST * (1 / channels + 1 / filters)

    def cost(tile: int) -> float:
        tiles = math.prod(math.ceil(side / tile) for side in sides)
        return (tile + 2) ** 2 * (tiles * (1 + transforms) + loading)

    tile = min(_TILES, key=cost)
    return tile if cost(tile) < _WORTHWHILE * 9 * (math.prod(sides) + loading) else None


@cache
def _matrices(tile: int, dtype: torch.dtype) -> tuple[Tensor, ...]:
    """Toom–Cook's transforms of the input, of the filter, and to the output."""

    def evaluation(terms: int) -> np.ndarray:
        """Of a polynomial at the points, and at infinity."""
        finite = np.vander(np.array(_POINTS[: tile + 1], float), terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]])

    matrices = np.linalg.inv(evaluation(tile + 2)).T, evaluation(3), evaluation(tile).T
    return tuple(torch.tensor(m.copy(), dtype=dtype, device="cpu") for m in matrices)


def _along_both_sides(matrix: Tensor, tiles: Tensor) -> Tensor:
    """M·X·Mᵀ for each tile X, whose two sides come first in memory."""
    new, old = matrix.shape
    half_done = (matrix @ tiles.reshape(old, -1)).view(new, old, -1)
    return torch.bmm(matrix.expand(new, new, old), half_done)

"""3×3 convolution with fewer multiplications (Lavin and Gray 2016), on a CPU.

A tile of m×m outputs needs (m + 2)² products for each pair of channels, in place of 9m². In float32
the result differs from the direct one by about two parts in a million.
"""

import math
from functools import cache

import torch
from torch import Tensor, nn

from fewshot_cert.encoders.winograd_transforms import TILES, map_transforms, transformed_filters

# In multiply-adds, roughly as measured on a CPU: to transform a value, and to load a weight.
_TRANSFORM_COST, _LOADING_COST = 24, 16
_WORTHWHILE = 0.8  # of the direct cost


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
    """Stands in for a fixed convolution that `is_plain_3x3`, where it is faster at `batch_size`."""

    def __init__(self, convolution: nn.Conv2d, batch_size: int) -> None:
        super().__init__()
        self.direct, self._batch_size = convolution.requires_grad_(False), batch_size
        self._filters: dict[int, Tensor] = {}

    def forward(self, maps: Tensor) -> Tensor:
        direct = self.direct
        tile = best_tile(direct.in_channels, direct.out_channels, maps.shape[-2:], self._batch_size)
        if not tile or maps.ndim != 4:
            return direct(maps)
        if tile not in self._filters:
            self._filters[tile] = transformed_filters(tile, direct.weight)
        return convolve(maps, tile, self._filters[tile], direct.bias, self._batch_size)


def convolve(maps: Tensor, tile: int, filters: Tensor, bias: Tensor | None, at_once: int) -> Tensor:
    """With padding of 1 and `transformed_filters`, `at_once` maps at a time, channels-last."""

    def of(part: Tensor) -> Tensor:
        count, height, width, channels = part.shape
        inward, outward = map_transforms(tile, count, height, width, part.dtype)
        products = inward(part.flatten(0, 2)).view((tile + 2) ** 2, -1, channels).bmm(filters)
        if bias is not None:
            products[0].add_(bias)
        return outward(products.flatten(0, 1)).view(count, height, width, -1)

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

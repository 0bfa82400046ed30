"""3×3 convolution with fewer multiplications (Lavin and Gray 2016), on a CPU.

A tile of m×m outputs needs (m + 2)² products for each pair of channels, in place of 9m². In float32
the result differs from the direct one by about two parts in a million.
"""

import math
from functools import cache

import torch
from torch import Tensor, fx, nn

from fewshot_cert.encoders.pooling import halves
from fewshot_cert.encoders.tracing import give_layer, layer_of
from fewshot_cert.encoders.winograd_transforms import TILES, map_transforms, transformed_filters

# In multiply-adds, roughly as measured on a CPU: to transform a value, and to load a weight.
_TRANSFORM_COST, _LOADING_COST = 24, 16
_WORTHWHILE = 0.8  # of the direct cost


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

"""Faster convolutions while an encoder trains on a CPU. The encoder itself isn't touched."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fewshot_cert.inference.batching import images_within
from fewshot_cert.inference.winograd import best_tile, convolve, transformed_filters

_VALUES_AT_ONCE = 2**22  # of the maps; the sparse matrices grow with them
_PLAIN = ((1, 1), (1, 1), (1, 1), 1)  # stride, padding, dilation and groups


class WinogradConvolutions(TorchFunctionMode):
    """Within it, 3×3 convolutions and their gradients use Winograd's algorithm where it pays.

    Their outputs are channels-last.
    """

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.conv2d and args[3:] == _PLAIN and _suits(*args[:2]):
            maps, weight, bias = args[:3]
            sides = maps.shape[2:]
            values = max(weight.shape[:2]) * sides.numel()
            at_once = min(images_within(_VALUES_AT_ONCE, values, at_least=1), len(maps))
            if tile := best_tile(weight.shape[1], len(weight), sides, at_once):
                filters = transformed_filters(tile, weight)
                return convolve(maps, tile, filters, bias, at_once=at_once, sides=sides)
        return function(*args, **kwargs or {})


def _suits(maps: Tensor, weight: Tensor) -> bool:
    in_float32 = maps.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return in_float32 and maps.ndim == 4 and weight.shape[2:] == (3, 3)

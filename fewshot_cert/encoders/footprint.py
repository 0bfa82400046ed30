"""How much memory an encoder works in."""

import heapq
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_HELD_AT_ONCE = 3  # tensors: a step's input and output, and a shortcut


def working_values(module: nn.Module, images: Tensor) -> int:
    """Roughly the most values that it holds at once for these images, but for its weights."""
    with _Sizes() as made:
        module(images)
    return sum(heapq.nlargest(_HELD_AT_ONCE, [images.numel(), *made.sizes]))


class _Sizes(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.sizes: list[int] = []

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        made = function(*args, **kwargs or {})
        if isinstance(made, Tensor) and made._base is None and not (args and made is args[0]):
            self.sizes.append(made.numel())
        return made

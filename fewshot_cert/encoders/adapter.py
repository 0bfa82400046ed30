"""Low-rank changes to an encoder's weights (LoRA, Hu et al. 2021), which are small to ship."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from fewshot_cert.encoders.weights import stable_name
from fewshot_cert.errors import InputError


class Adapter(nn.Module):
    """Adds `up @ down` to each of some named weights. Untrained, it adds nothing."""

    def __init__(self, weights: Mapping[str, Tensor], rank: int) -> None:
        super().__init__()
        self.down, self.up = nn.ParameterDict(), nn.ParameterDict()
        for name in sorted(weights, key=stable_name):
            outputs, inputs = weights[name].flatten(1).shape
            self.down[_key(name)] = nn.Parameter(torch.randn(rank, inputs) / math.sqrt(inputs))
            self.up[_key(name)] = nn.Parameter(torch.zeros(outputs, rank))

    def forward(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {
            name: _plus_product(weight, self.up[_key(name)], self.down[_key(name)])
            for name, weight in weights.items()
        }


def adapted(weights: Mapping[str, Tensor], factors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """All the weights, with the changes of an adapter whose state dict is `factors`."""
    changed = dict(weights)
    unused = {_key(name.replace("/", ".")): factor for name, factor in factors.items()}
    try:
        for name, weight in weights.items():
            if (key := _key(f"up.{name}")) in unused:
                up, down = unused.pop(key), unused.pop(_key(f"down.{name}"))
                # In float64, so that every processor arrives at the same bits.
                changed[name] = _plus_product(weight.double(), up.double(), down.double()).float()
    except (KeyError, RuntimeError, IndexError) as error:
        raise InputError(f"its adapter doesn't fit the backbone's {name!r}") from error
    if unused:
        raise InputError(f"its adapter's {min(unused)!r} fits nothing in the backbone")
    return changed


def _plus_product(weight: Tensor, up: Tensor, down: Tensor) -> Tensor:
    return weight + (up @ down).reshape(weight.shape)


def _key(name: str) -> str:
    return stable_name(name).replace(".", "/")  # a parameter's name may hold no dot

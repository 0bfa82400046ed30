"""Muon (Jordan et al. 2024) for convolutions. PyTorch's own takes only matrices, in bfloat16."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_QUINTIC, _ROUNDS = (3.4445, -4.775, 2.0315), 5  # takes every singular value to about 1
_ADAM_STEP = 0.2  # the usual size of an entry of Adam's step, so that both can share a rate
_IMAGE_CHANNELS = 3


class Muon(torch.optim.AdamW):
    """Orthogonalised momentum for the inner convolutions, and AdamW for all else."""

    dtype = torch.float32  # of the orthogonalisation, which bears rounding well

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            for weight in group["params"]:
                if (
                    weight.grad is not None
                    and weight.ndim == 4
                    and weight.shape[1] > _IMAGE_CHANNELS
                ):
                    self._move(weight, weight.grad, group["lr"], group["weight_decay"])
                    weight.grad = None  # so that AdamW leaves it alone
        super().step()
        return loss

    @torch.no_grad()
    def _move(self, weight: Tensor, slope: Tensor, rate: float, decay: float) -> None:
        state = self.state[weight]
        if not state:
            state.update(momentum=torch.zeros_like(weight), step=torch.zeros(()))
        momentum = state["momentum"].lerp_(slope, 1 - _MOMENTUM)
        direction = orthogonalised(slope.lerp(momentum, _MOMENTUM).flatten(1).to(self.dtype))
        length = rate * _ADAM_STEP * math.sqrt(max(direction.shape))
        weight.mul_(1 - rate * decay).sub_(direction.view(weight.shape), alpha=length)


def orthogonalised(matrix: Tensor) -> Tensor:
    """By Newton–Schulz iteration."""
    (a, b, c), matrix = _QUINTIC, matrix / (matrix.norm() + 1e-12)
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix

"""Projected gradient ascent in an ℓ2 ball, over a batch of images in [0, 1]."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from fewshot_cert.errors import InputError

Loss = Callable[[Tensor], Tensor]
"""Images (N, C, H, W) → a differentiable loss for each (N,), or their sum. It may draw noise."""

_RESCALINGS = 6


def l2_pgd(
    loss: Loss, images: Tensor, radius: float, steps: Iterable[float], start: Tensor | None = None
) -> Tensor:
    """Images within `radius` of these, and in [0, 1], that raise the loss.

    `steps` are the lengths of the steps. No gradient is left on any parameter.
    """
    images = images.detach()
    current = images if start is None else start.detach()
    for length in steps:
        slope = gradient(loss, current)
        blocked = torch.where(slope > 0, current >= 1, current <= 0)
        shift = current - images + length * _unit(slope.masked_fill(blocked, 0))
        current = moved(images, shift, _lengths(shift).clamp(max=radius), longest=_lengths(shift))
    return current


def gradient(loss: Loss, images: Tensor) -> Tensor:
    """Raises if there is none, since an attack that can't move would look like robustness."""
    with torch.enable_grad():
        images = images.detach().requires_grad_()
        total = loss(images).sum()
    slope = (
        torch.autograd.grad(total, images, allow_unused=True)[0] if total.requires_grad else None
    )
    if slope is None or not slope.isfinite().all():
        raise InputError(
            "the model gives no finite gradient for its input, so it can't be attacked: remove "
            "any quantisation, `detach` or `no_grad` from it, and leave `torch.inference_mode`"
        )
    return slope


def moved(
    images: Tensor, directions: Tensor, distance: float | Tensor, longest: Tensor | None = None
) -> Tensor:
    """The images, moved along the directions and clipped to [0, 1], at most `distance` away.

    What clipping takes off is made up for by a longer move, of up to `longest`.
    """
    unit = _unit(directions)
    length = distance * torch.ones_like(_lengths(unit))
    for _ in range(_RESCALINGS):
        # Clipping takes a growing share, so scaling up by the shortfall never overshoots.
        reached = _lengths((length * unit).clamp(-images, 1 - images))
        length = torch.where(reached > 0, length * distance / reached, length)
        length = length.clamp(max=1e30) if longest is None else length.minimum(longest)
    return (images + length * unit).clamp(0, 1)


def diameter(image: Tensor) -> float:
    """The greatest distance between two images of this shape."""
    return math.sqrt(image.numel())


def _lengths(batch: Tensor) -> Tensor:
    return torch.linalg.vector_norm(batch, dim=tuple(range(1, batch.ndim)), keepdim=True)


def _unit(batch: Tensor) -> Tensor:
    # Scaled first, since the squares of a faint gradient underflow.
    peaks = batch.abs().amax(dim=tuple(range(1, batch.ndim)), keepdim=True)
    scaled = batch / peaks
    return torch.where(peaks > 0, scaled / _lengths(scaled), 0)

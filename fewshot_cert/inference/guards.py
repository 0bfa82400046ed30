"""Behavioural checks on an encoder: what it does on a few images, whatever layers it has."""

from collections.abc import Callable

import torch
from torch import Tensor

from fewshot_cert.errors import InputError

Embed = Callable[[Tensor], Tensor]

DEPENDS_ON_BATCH = (
    "the encoder's embedding of an image depends on the other images in its batch, which voids "
    "the guarantee: look for BatchNorm without running statistics, or for scaling or "
    "quantisation that is worked out per batch"
)


def probe_images(image: Tensor, sigma: float) -> Tensor:
    """A real image, clean and twice noisy; then a dark, a bright, a harsh and a calm one."""
    generator = torch.Generator().manual_seed(0)
    noise = sigma * torch.randn(6, *image.shape, generator=generator).to(image.device)
    real = [image, image + noise[0], image + noise[1]]
    calm = 0.5 + noise[5].tanh() / 4
    return torch.stack([*real, noise[2], 1 + noise[3], image + 4 * noise[4], calm])


def rounding_tolerance(dtype: torch.dtype) -> float:
    """How far rounding alone may move a unit-length embedding."""
    return max(1e-4, 4 * torch.finfo(dtype).eps)


def agree(first: Tensor, second: Tensor, tolerance: float) -> bool:
    """Whether two batches of embeddings are the same, to rounding."""
    return first.shape == second.shape and bool(((first - second).norm(dim=1) <= tolerance).all())


def require_independence(embed: Embed, probes: Tensor, tolerance: float) -> None:
    """Refuse an encoder unless an image's embedding depends on that image alone."""
    together = embed(probes)
    if not together.equal(embed(probes)):
        raise InputError(
            "the encoder gives different embeddings for the same batch, even in eval mode, so "
            "there is no one function to certify: remove its randomness or its running state"
        )
    for rows in ([2, 1, 0], *([row] for row in range(len(probes)))):
        if not agree(together[rows], embed(probes[rows]), tolerance):
            raise InputError(DEPENDS_ON_BATCH)
    if not ignores_batch_mates(embed, probes, together):
        raise InputError(DEPENDS_ON_BATCH)


def ignores_batch_mates(embed: Embed, batch: Tensor, together: Tensor) -> bool:
    """Whether rows keep their bits among other images. At one shape, rounding is no excuse."""
    is_even = torch.arange(len(batch), device=batch.device) % 2 == 0
    # Mates that are calmer, and then wilder, than any before.
    trials = (is_even, torch.full_like(batch, 0.5)), (~is_even, 1.5 - 2 * batch)
    return all(
        embed(batch.where(kept.view(-1, 1, 1, 1), mates))[rows].equal(together[rows])
        for kept, mates in trials
        if (rows := kept.nonzero().flatten().tolist())
    )

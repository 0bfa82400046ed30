"""Random crops and flips of a batch (N, C, H, W). They come before the noise."""

import torch
from torch import Tensor
from torch.nn import functional


def cropped(images: Tensor, share: float, generator: torch.Generator) -> Tensor:
    """Each image shifted by up to a share of its side, with its edge repeated to fill the gap."""
    count, _, height, width = images.shape
    if not (reach := round(share * min(height, width))):
        return images
    padded = functional.pad(images, [reach] * 4, mode="replicate")
    crops = padded.unfold(2, height, 1).unfold(3, width, 1)
    top, left = torch.randint(2 * reach + 1, (2, count), generator=generator, device=images.device)
    return crops[torch.arange(count), :, top, left]


def flipped(images: Tensor, generator: torch.Generator) -> Tensor:
    """About half of the images mirrored, left to right."""
    dice = torch.rand(len(images), 1, 1, 1, generator=generator, device=images.device)
    return torch.where(dice < 0.5, images.flip(3), images)

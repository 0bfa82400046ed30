"""Random changes to labelled training images (N, C, H, W), made before the noise is added."""

import torch
from torch import Tensor
from torch.nn import functional

TURNS = 4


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


def zoomed(images: Tensor, zoom: float, generator: torch.Generator) -> Tensor:
    """A part of each image, enlarged. It leaves out up to this share of the width and height."""
    dice = torch.rand(2, len(images), 2, generator=generator, device=images.device)
    spans = 1 - zoom * dice[0].lerp(dice[0, :, :1], 0.6)  # the sides differ only a little
    centres = (1 - spans) * (2 * dice[1] - 1)
    windows = torch.cat([spans.diag_embed(), centres[..., None]], dim=2)
    grid = functional.affine_grid(windows, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def jittered(images: Tensor, jitter: float, generator: torch.Generator) -> Tensor:
    """Each image's saturation, contrast and brightness changed by up to this share."""
    factors = images.new_empty(3, len(images), 1, 1, 1)
    saturation, contrast, brightness = factors.uniform_(1 - jitter, 1 + jitter, generator=generator)
    grey = images.mean(dim=1, keepdim=True)
    images = grey.mean(dim=(2, 3), keepdim=True).lerp(grey.lerp(images, saturation), contrast)
    return (brightness * images).clamp(0, 1)


def turned(images: Tensor, share: float, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """That share of the images turned by 90°, 180° or 270°; and each image's quarter-turns."""
    each = int(share * len(images) / (TURNS - 1))
    order = torch.randperm(len(images), generator=generator, device=images.device)
    images, turns = images.clone(), torch.zeros_like(order)
    for count in range(1, TURNS):
        chosen = order[(count - 1) * each : count * each]
        images[chosen], turns[chosen] = images[chosen].rot90(count, (2, 3)), count
    return images, turns

"""The checks and the one unit of the images that users pass in."""

import numpy as np
import torch
from torch import Tensor

from fewshot_cert.encoders.input_shape import checked_shape
from fewshot_cert.errors import InputError


def checked_images(images: Tensor | np.ndarray, shape: tuple[int, ...] | None) -> Tensor:
    """A batch (N, C, H, W) of uint8, or of floats in [0, 1], whose images have `shape` if given."""
    if isinstance(images, np.ndarray):
        images = torch.from_numpy(np.require(images, requirements=["C", "W"]))
    if not isinstance(images, Tensor):
        raise InputError(f"images must be a tensor or an array, got {type(images).__name__}")
    if images.ndim != 4 or 0 in images.shape[1:]:
        raise InputError(
            f"images must be a batch of shape (N, C, H, W), got {tuple(images.shape)}: "
            "for one image, pass image[None]"
        )
    checked_shape(images.shape[1:])
    if shape is not None and images.shape[1:] != tuple(shape):
        raise InputError(
            f"images have shape {tuple(images.shape[1:])} (channels, height, width), but this "
            f"classifier takes {tuple(shape)}: convert and resize them first"
        )
    if images.dtype != torch.uint8 and not images.is_floating_point():
        raise InputError(f"images must be uint8, or floats in [0, 1], got {images.dtype}")
    images = images.detach()
    if images.is_floating_point() and len(images):
        low, high = (float(end) for end in images.aminmax())
        if not 0 <= low <= high <= 1:
            raise InputError(
                f"float images must be finite and lie in [0, 1], but these span [{low:g}, "
                f"{high:g}]: σ and radii are in that unit, so normalise inside the encoder"
            )
    return images


def unit_pixels(images: Tensor) -> Tensor:
    """Float32 pixels in [0, 1]."""
    return images.float() / 255 if images.dtype == torch.uint8 else images.float()

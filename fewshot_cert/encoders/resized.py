"""Resizing inside an encoder, and so after the noise."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewshot_cert.images.reader import checked_shape


def resized(images: Tensor, size: tuple[int, ...]) -> Tensor:
    # Apple's GPUs can't differentiate it, and the CPU's kernel has no half precision.
    pixels = images.cpu() if images.is_mps and images.requires_grad else images
    return functional.interpolate(pixels.float(), size, mode="bilinear", antialias=True).to(images)


torch.fx.wrap("resized")  # a traced graph calls it, since it branches


class Resize(nn.Module):
    """To the height and width of `shape`."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.size = checked_shape(shape)[1:]

    def forward(self, images: Tensor) -> Tensor:
        return resized(images, self.size)


class Resized(nn.Module):
    """Takes images of side `image_size` and resizes them, noise and all, to the encoder's side."""

    def __init__(self, encoder: nn.Module, shape: tuple[int, ...], *, image_size: int) -> None:
        super().__init__()
        self.input_shape = checked_shape((shape[0], image_size, image_size))
        self.resize = Resize(shape)
        self.encoder = encoder

    def forward(self, images: Tensor) -> Tensor:
        return self.encoder(self.resize(images))


def taking(encoder: nn.Module, image_size: int) -> nn.Module:
    """The encoder for images of this size, which it resizes if it has a size of its own."""
    shape = getattr(encoder, "input_shape", None)
    if shape is None or tuple(shape[1:]) == (image_size, image_size):
        return encoder
    return Resized(encoder, shape, image_size=image_size)

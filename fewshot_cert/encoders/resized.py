"""Resizing inside an encoder, and so after the noise."""

from torch import Tensor, nn
from torch.nn import functional

from fewshot_cert.encoders.input_shape import checked_shape


class Resize(nn.Module):
    """To the height and width of `shape`."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.size = checked_shape(shape)[1:]

    def forward(self, images: Tensor) -> Tensor:
        # The CPU's kernel has no half precision.
        resized = functional.interpolate(images.float(), self.size, mode="bilinear", antialias=True)
        return resized.to(images.dtype)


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

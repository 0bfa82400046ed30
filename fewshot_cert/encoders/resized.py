"""An encoder at another resolution."""

from torch import Tensor, nn
from torch.nn import functional


class Resized(nn.Module):
    """Takes images of side `image_size` and resizes them, noise and all, to the encoder's side."""

    def __init__(self, encoder: nn.Module, shape: tuple[int, ...], *, image_size: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.size = shape[1:]
        self.input_shape = (shape[0], image_size, image_size)

    def forward(self, images: Tensor) -> Tensor:
        resized = functional.interpolate(images, self.size, mode="bilinear", antialias=True)
        return self.encoder(resized)

"""The four-block convolutional network of the few-shot literature."""

from torch import Tensor, nn
from torch.nn import functional

from fewshot_cert.errors import InputError

_BLOCKS = 4
_FILTERS = 64


class Conv4(nn.Module):
    """Images in [0, 1], of shape (N, channels, image_size, image_size), to unit-length vectors."""

    def __init__(self, *, channels: int, image_size: int, width: int = 512) -> None:
        super().__init__()
        side = image_size // 2**_BLOCKS
        if side < 1:
            raise InputError(f"conv4 needs `image_size` of at least {2**_BLOCKS}, got {image_size}")
        self.input_shape = (channels, image_size, image_size)
        self.blocks = nn.Sequential(
            *(_block(_FILTERS if depth else channels) for depth in range(_BLOCKS))
        )
        self.projection = nn.Linear(_FILTERS * side**2, width)

    def forward(self, images: Tensor) -> Tensor:
        return functional.normalize(self.projection(self.blocks(images).flatten(1)), dim=1)


def _block(channels: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels, _FILTERS, 3, padding=1, bias=False),
        nn.BatchNorm2d(_FILTERS),
        nn.MaxPool2d(2),  # commutes with ReLU, and leaves it a quarter of the work
        nn.ReLU(inplace=True),
    )

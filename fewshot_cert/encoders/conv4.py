"""The four-block convolutional network of the few-shot literature."""

from torch import Tensor, nn
from torch.nn import functional

from fewshot_cert.encoders.backbone import Backbone

_BLOCKS = 4
_FILTERS = 64


class Conv4(Backbone):
    name, smallest_side = "conv4", 2**_BLOCKS

    def __init__(self, *, channels: int, image_size: int, width: int = 512) -> None:
        super().__init__(channels=channels, image_size=image_size, width=width)
        side = image_size // 2**_BLOCKS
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

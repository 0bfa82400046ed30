"""The twelve-layer residual network of the few-shot literature."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from fewshot_cert.encoders.backbone import Backbone

_SHARES_OF_WIDTH = (0.1, 0.25, 0.5, 1)  # 64, 160, 320 and 640 filters by default
_LEAK = 0.1


class ResNet12(Backbone):
    name, smallest_side = "resnet12", 2 ** len(_SHARES_OF_WIDTH)

    def __init__(self, *, channels: int, image_size: int, width: int = 640) -> None:
        super().__init__(channels=channels, image_size=image_size, width=width)
        filters = [max(1, round(share * width)) for share in _SHARES_OF_WIDTH]
        self.blocks = nn.Sequential(*(_Block(*pair) for pair in pairwise([channels, *filters])))

    def forward(self, images: Tensor) -> Tensor:
        return functional.normalize(self.blocks(images).mean(dim=(2, 3)), dim=1)


class _Block(nn.Module):
    def __init__(self, channels: int, filters: int) -> None:
        super().__init__()
        self.path = nn.Sequential(
            *_normalised_convolution(channels, filters, 3),
            nn.LeakyReLU(_LEAK, inplace=True),
            *_normalised_convolution(filters, filters, 3),
            nn.LeakyReLU(_LEAK, inplace=True),
            *_normalised_convolution(filters, filters, 3),
        )
        self.shortcut = nn.Sequential(*_normalised_convolution(channels, filters, 1))

    def forward(self, maps: Tensor) -> Tensor:
        # Pooling commutes with the activation, and leaves it a quarter of the work.
        pooled = functional.max_pool2d(self.path(maps) + self.shortcut(maps), 2)
        return functional.leaky_relu(pooled, _LEAK)


def _normalised_convolution(channels: int, filters: int, side: int) -> tuple[nn.Module, nn.Module]:
    convolution = nn.Conv2d(channels, filters, side, padding=side // 2, bias=False)
    return convolution, nn.BatchNorm2d(filters)

"""A small residual network that costs about as much as Conv-4 at 32×32, at any image size."""

from torch import Tensor, nn
from torch.nn import functional

from fewshot_cert.encoders.backbone import Backbone

_FILTERS = 32, 64, 128, 256  # each on maps of half the side of those before
_WORKING_SIDE = 40  # larger images are averaged down towards it, and their noise with them


class ResNet6(Backbone):
    name, smallest_side = "resnet6", 2 ** len(_FILTERS)

    def __init__(self, *, channels: int, image_size: int, width: int = 128) -> None:
        super().__init__(channels=channels, image_size=image_size, width=width)
        first, second, third, last = _FILTERS
        shrinking = image_size // _WORKING_SIDE
        self.blocks = nn.Sequential(
            nn.AvgPool2d(shrinking, ceil_mode=True) if shrinking > 1 else nn.Identity(),
            _activated(first, nn.Conv2d(channels, first, 4, stride=2, padding=1, bias=False)),
            _halving(first, second),
            _Residual(second),
            _halving(second, third),
            _Residual(third),
            _halving(third, last),
        )
        self.projection = nn.Linear(last, width)

    def forward(self, images: Tensor) -> Tensor:
        return functional.normalize(self.projection(self.blocks(images).mean(dim=(2, 3))), dim=1)


class _Residual(nn.Module):
    def __init__(self, filters: int) -> None:
        super().__init__()
        self.path = _activated(filters, _convolution(filters, filters))

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.path(maps)


def _halving(channels: int, filters: int) -> nn.Module:
    return _activated(filters, _convolution(channels, filters), nn.MaxPool2d(2))


def _convolution(channels: int, filters: int) -> nn.Module:
    return nn.Conv2d(channels, filters, 3, padding=1, bias=False)


def _activated(filters: int, *layers: nn.Module) -> nn.Module:
    return nn.Sequential(*layers, nn.BatchNorm2d(filters), nn.ReLU(inplace=True))

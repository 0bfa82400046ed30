"""The networks that are trained from scratch: Conv-4, ResNet-6, ResNet-7 and ResNet-12."""

from itertools import pairwise
from typing import Any, ClassVar

from torch import Tensor, nn
from torch.nn import functional

from fewshot_cert.errors import InputError
from fewshot_cert.images.reader import checked_shape

_CONV4_BLOCKS = 4
_CONV4_FILTERS = 64
_RESNET6_FILTERS = 32, 64, 128, 256  # each on maps of half the side of those before
_WORKING_SIDE = 40  # larger images are averaged down towards it, and their noise with them
_SMALL_SIDE = 32  # ResNet-7 halves an image in its first layer if that leaves this much
_SHARES_OF_WIDTH = (0.1, 0.25, 0.5, 1)  # 64, 160, 320 and 640 filters by default
_LEAK = 0.1


class Backbone(nn.Module):
    """Images in [0, 1], of shape (N, channels, image_size, image_size), to unit-length vectors.

    It keeps its constructor's arguments, so that a file can describe it without naming any code.
    """

    name: ClassVar[str]
    smallest_side: ClassVar[int] = 1

    def __init__(self, *, channels: int, image_size: int, **others: Any) -> None:
        super().__init__()
        self.input_shape = checked_shape((channels, image_size, image_size))
        if image_size < self.smallest_side:
            raise InputError(
                f"{self.name} needs `image_size` of at least {self.smallest_side}, got {image_size}"
            )
        shape = {"channels": channels, "image_size": image_size}
        self.architecture = {"name": self.name, **shape, **others}


class Conv4(Backbone):
    name, smallest_side = "conv4", 2**_CONV4_BLOCKS

    def __init__(self, *, channels: int, image_size: int, width: int = 512) -> None:
        super().__init__(channels=channels, image_size=image_size, width=width)
        side = image_size // 2**_CONV4_BLOCKS
        self.blocks = nn.Sequential(
            *(_conv4_block(_CONV4_FILTERS if depth else channels) for depth in range(_CONV4_BLOCKS))
        )
        self.projection = nn.Linear(_CONV4_FILTERS * side**2, width)

    def forward(self, images: Tensor) -> Tensor:
        return functional.normalize(self.projection(self.blocks(images).flatten(1)), dim=1)


def _conv4_block(channels: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels, _CONV4_FILTERS, 3, padding=1, bias=False),
        nn.BatchNorm2d(_CONV4_FILTERS),
        nn.MaxPool2d(2),  # commutes with ReLU, and leaves it a quarter of the work
        nn.ReLU(inplace=True),
    )


class ResNet6(Backbone):
    name, smallest_side = "resnet6", 2 ** len(_RESNET6_FILTERS)

    def __init__(self, *, channels: int, image_size: int, width: int = 128) -> None:
        super().__init__(channels=channels, image_size=image_size, width=width)
        first, second, third, last = _RESNET6_FILTERS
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


class ResNet7(Backbone):
    """Its embedding is the pooled features, centred: a projection would forget the new classes."""

    name, smallest_side = "resnet7", 16

    def __init__(self, *, channels: int, image_size: int, width: int = 256) -> None:
        super().__init__(channels=channels, image_size=image_size, width=width)
        first, second, third = (max(1, width // share) for share in (8, 4, 2))
        window, stride = (4, 2) if image_size >= 2 * _SMALL_SIDE else (3, 1)
        self.blocks = nn.Sequential(
            _activated(first, nn.Conv2d(channels, first, window, stride, padding=1, bias=False)),
            _activated(second, nn.Conv2d(first, second, 4, stride=2, padding=1, bias=False)),
            _Residual(second),
            _halving(second, third),
            _Residual(third),
            _halving(third, width),
            _Residual(width),
        )
        self.centring = nn.BatchNorm1d(width, affine=False)

    def forward(self, images: Tensor) -> Tensor:
        return functional.normalize(self.centring(self.blocks(images).mean(dim=(2, 3))), dim=1)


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

"""A small U-Net that takes Gaussian noise out of an image. It is not told how much there is."""

from torch import Tensor, nn
from torch.nn import functional

from fewshot_cert.errors import InputError

_COARSEST = 8  # pixels of the image to one of the deepest map
_DEEP_BLOCKS = 3
_WIDEST = 256


class Denoiser(nn.Module):
    """Works at a half, a quarter and an eighth of the side. Untrained, it changes nothing."""

    def __init__(self, *, channels: int, image_size: int, width: int) -> None:
        super().__init__()
        if type(width) is not int or not 1 <= width <= _WIDEST:
            raise InputError(f"a denoiser's width must be from 1 to {_WIDEST}, got {width!r}")
        self._side, self._padding = image_size, -image_size % _COARSEST
        deepest = nn.Sequential(*(_Residual(4 * width) for _ in range(_DEEP_BLOCKS)))
        self.first = nn.Conv2d(channels, width, 6, stride=2, padding=2)
        self.levels = _Level(width, _Level(2 * width, deepest))
        self.last = nn.Conv2d(width, 4 * channels, 3, padding=1, bias=False)
        nn.init.zeros_(self.last.weight)

    def forward(self, images: Tensor) -> Tensor:
        centred = images - 0.5
        if self._padding:
            centred = functional.pad(centred, (0, self._padding, 0, self._padding))
        noise = functional.pixel_shuffle(self.last(self.levels(self.first(centred))), 2)
        return images - noise[:, :, : self._side, : self._side]


class _Level(nn.Module):
    """One resolution, around `inner` at half the side and twice the width."""

    def __init__(self, width: int, inner: nn.Module) -> None:
        super().__init__()
        self.before, self.after = _Residual(width), _Residual(width)
        self.down = nn.Conv2d(width, 2 * width, 2, stride=2, bias=False)
        self.inner = inner
        self.up = nn.ConvTranspose2d(2 * width, width, 2, stride=2, bias=False)

    def forward(self, maps: Tensor) -> Tensor:
        maps = self.before(maps)
        return self.after(maps + self.up(self.inner(self.down(maps))))


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1, bias=False)

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.second(functional.relu(self.first(maps)))

"""Many kinds of picture from a few photos: crops, recolourings, collages and drawn patterns.

A frozen network says how each should embed, so they need no labels and needn't look natural. They
stand in for what the photos lack, such as textures, grey images, close-ups and plain backgrounds.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

_KINDS = 8  # every eighth picture of a batch is of one kind
_SHAPES = 24  # in a drawing


class Views:
    """Makes pictures of one side, in [0, 1], on the generator's device."""

    def __init__(self, side: int, generator: torch.Generator) -> None:
        self._side, self._generator = side, generator
        self._device = generator.device
        steps = (2 * torch.arange(side, device=self._device) + 1) / side - 1
        self._y, self._x = steps[:, None], steps[None]  # from −1 to 1

    def __call__(self, photos: Tensor) -> Tensor:
        """A picture for each of the photos (N, C, H, W), which may be larger than the side."""
        views = self._cropped(photos)
        others = views.roll(1, 0)
        kinds = (self._on_plain_ground, self._collage, self._blended, self._drawn)
        for place, kind in zip(range(1, _KINDS, 2), kinds, strict=True):
            if len(chosen := views[place::_KINDS]):
                chosen.copy_(kind(chosen, others[place::_KINDS]))
        return self._recoloured(views)

    def _cropped(self, photos: Tensor) -> Tensor:
        """From close-ups to wide shots that mirror the photo at its edges; stretched and turned."""
        span = 1.25 - self._uniform(photos).square()
        stretch = (0.35 * (self._uniform(photos) - self._uniform(photos))).exp()
        mirror = torch.where(self._chance(photos, 0.5), -1, 1)
        reach = torch.where(self._chance(photos, 0.2), math.pi, 0.1)
        x, y = self._turned(self._x, self._y, reach * self._uniform(photos, -1, 1))
        room = (1 - span).clamp(min=0.1)
        x = mirror * span * stretch * x + room * self._uniform(photos, -1, 1)
        y = span / stretch * y + room * self._uniform(photos, -1, 1)
        grid = torch.stack([x[:, 0], y[:, 0]], dim=3)
        views = functional.grid_sample(photos, grid, "bicubic", "reflection", align_corners=False)
        return views.clamp(0, 1)

    def _on_plain_ground(self, views: Tensor, _: Tensor) -> Tensor:
        faded = views.lerp(self._colour(views), self._uniform(views, -1, 0.9).clamp(min=0))
        return self._ground(views).lerp(faded, self._silhouette(views))

    def _collage(self, views: Tensor, others: Tensor) -> Tensor:
        return others.lerp(views, self._silhouette(views))

    def _blended(self, views: Tensor, others: Tensor) -> Tensor:
        return views.lerp(others, self._uniform(views, 0, 0.5))

    def _drawn(self, views: Tensor, _: Tensor) -> Tensor:
        """Textures or shapes, some with a photo's shading."""
        drawn = torch.where(self._chance(views, 0.5), self._texture(views), self._shapes(views))
        shading = self._uniform(views, -0.6, 0.6).clamp(min=0)
        return (drawn + shading * (views.mean(1, keepdim=True) - 0.5)).clamp(0, 1)

    def _recoloured(self, views: Tensor) -> Tensor:
        grey = views.mean(1, keepdim=True)
        chroma = views - grey
        # A turn of the hue, about the grey axis.
        hue = torch.where(self._chance(views, 0.3), math.pi, 0.2) * self._uniform(views, -1, 1)
        across = (chroma.roll(1, 1) - chroma.roll(-1, 1)) / math.sqrt(3)
        saturation = self._uniform(views, 0.5, 1.6) * self._chance(views, 0.9)
        views = grey + saturation * (hue.cos() * chroma + hue.sin() * across)
        mean = grey.mean((2, 3), keepdim=True)
        cast = 0.04 * self._normal(*views.shape[:2], 1, 1) * (saturation > 0)
        views = (views - mean) * self._uniform(views, 0.55, 1.25) + mean + cast
        return (views + self._uniform(views, -0.12, 0.12)).clamp(0, 1)

    def _ground(self, like: Tensor) -> Tensor:
        """One colour, often white, under uneven light."""
        colour = torch.where(self._chance(like, 0.3), 1.0, self._colour(like))
        light = self._uniform(like, -0.03, 0.06).clamp(min=0) * self._field(like, 0.5, 2)
        return (colour + light).clamp(0, 1)

    def _silhouette(self, like: Tensor) -> Tensor:
        """A mask that is 1 on an irregular shape near the middle."""
        x, y = (
            (axis + self._uniform(like, -0.2, 0.2)).abs() / self._uniform(like, 0.4, 0.9)
            for axis in (self._x, self._y)
        )
        power = self._uniform(like, 1.5, 5)
        distance = (x**power + y**power) ** (1 / power)
        distance = distance + self._uniform(like, 0, 0.25) * self._field(like, 1, 3)
        return (self._side / 3 * (1 - distance)).clamp(0, 1)

    def _texture(self, like: Tensor) -> Tensor:
        """Layers of stripes, cells and grain."""
        picture = self._ground(like)
        for _ in range(3):
            along, _ = self._turned(self._x, self._y, self._uniform(like, 0, math.pi))
            stripes = self._log_uniform(like, 6, 100) * along * self._chance(like, 0.5)
            warp = self._log_uniform(like, 0.3, 3) * self._field(like, 1, 30)
            wave = (stripes + warp).sin() - self._uniform(like, 0, 0.9)
            cover = (self._log_uniform(like, 2, 20) * wave).sigmoid() * self._uniform(like, 0.2, 1)
            picture = picture.lerp(self._colour(like), cover)
        return picture

    def _shapes(self, like: Tensor) -> Tensor:
        """From a few strokes to a heap of discs and boxes."""

        def uniform(low: float, high: float) -> Tensor:
            return self._uniform(like, low, high, each=_SHAPES)

        spread = self._uniform(like, 0.4, 1)
        x, y = self._x + spread * uniform(-1, 1), self._y + spread * uniform(-1, 1)
        x, y = self._turned(x, y, uniform(0, math.pi) * self._chance(like, 0.7))
        length = self._log_uniform(like, 0.15, 0.6) * uniform(0.3, 1)
        breadth = (length * self._log_uniform(like, 0.03, 2)).clamp(2 / self._side).minimum(length)
        x, y = (x / length).abs(), (y / breadth).abs()
        distance = torch.where(self._chance(like, 0.5), x.hypot(y), x.maximum(y))
        shown = uniform(0, 1) < self._uniform(like, 0.15, 1)
        covers = (self._side / 2 * breadth * (1 - distance)).clamp(0, 1) * shown
        ink, variety = self._colour(like), self._uniform(like, -0.5, 1).clamp(min=0)
        picture = self._ground(like)
        for cover in covers.split(1, dim=1):
            colour = ink.lerp(self._uniform(like, each=like.shape[1]), variety)
            picture = picture.lerp(colour, cover)
        return picture

    def _field(self, like: Tensor, coarsest: float, finest: float) -> Tensor:
        """Smooth noise of unit variance, with about so many waves to a side."""
        waves = torch.fft.fftfreq(self._side, 1 / self._side, device=self._device)
        frequency = waves[:, None].hypot(waves) / self._log_uniform(like, coarsest, finest)
        spectrum = torch.fft.fft2(self._normal(len(like), 1, self._side, self._side))
        field = torch.fft.ifft2(spectrum / (1 + frequency**3)).real
        return functional.layer_norm(field, field.shape[1:], eps=1e-12)

    def _colour(self, like: Tensor) -> Tensor:
        vivid, grey = self._uniform(like, each=like.shape[1]), self._uniform(like)
        return vivid.lerp(grey, self._uniform(like))

    @staticmethod
    def _turned(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
        return x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos()

    def _uniform(self, like: Tensor, low: float = 0, high: float = 1, *, each: int = 1) -> Tensor:
        """Of shape (N, each, 1, 1)."""
        values = torch.empty(len(like), each, 1, 1, device=self._device)
        return values.uniform_(low, high, generator=self._generator)

    def _log_uniform(self, like: Tensor, low: float, high: float) -> Tensor:
        return self._uniform(like, math.log(low), math.log(high)).exp()

    def _chance(self, like: Tensor, probability: float) -> Tensor:
        return self._uniform(like) < probability

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator, device=self._device)

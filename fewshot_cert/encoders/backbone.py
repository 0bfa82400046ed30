"""What the built-in encoders have in common."""

from typing import Any, ClassVar

from torch import nn

from fewshot_cert.images.shapes import checked_shape
from fewshot_cert.errors import InputError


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

"""The checks and the one unit of the images that users pass in."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import Any, TypeGuard

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fewshot_cert.errors import InputError
from fewshot_cert.images.reader import (
    Content,
    Frame,
    checked_shape,
    read_exactly,
    read_image,
    read_images,
)
from fewshot_cert.images.resampling import Resampled

Images = Tensor | np.ndarray | Content | Iterable[Content | Resampled | Tensor | np.ndarray]
_HELD_AT_ONCE = 256
_LEAST_SIDE = 16  # of an image that can't be mistaken for many channels


def as_batch(images: Images, shape: tuple[int, ...] | None, frame: Frame) -> Tensor:
    """Any form that users pass images in, as one checked batch. Files are read at `shape`."""
    if isinstance(images, Tensor | np.ndarray):
        return checked_images(images, shape)
    rows = [image.cpu() for image, _ in each_image(images, shape, frame)]
    if len({row.dtype for row in rows}) > 1:
        rows = list(map(unit_pixels, rows))
    return torch.stack(rows) if rows else torch.empty(0, *shape or (1, 1, 1))


def each_image(
    images: Images, shape: tuple[int, ...] | None, frame: Frame, *, exactly: bool = False
) -> Iterator[tuple[Tensor, float | None]]:
    """The same images, one by one, each read only when it is asked for.

    Files that are read `exactly` are not rounded, and come with the stretch of their resizing.
    """
    if isinstance(images, Tensor | np.ndarray):
        yield from zip(checked_images(images, shape), repeat(None))
        return
    if _is_picture(images):
        images = [images]
    if not isinstance(images, Iterable):
        raise InputError(
            f"images must be files, PIL images, a tensor or an array, got {type(images).__name__}"
        )
    # A list is at hand, so its files can be decoded side by side.
    for given in [images] if isinstance(images, Sequence) else ([image] for image in images):
        read = _read([image for image in given if _is_picture(image)], shape, frame, exactly)
        for image in given:
            array: Any = next(read) if _is_picture(image) else image
            array, stretch = array if isinstance(array, Resampled) else (array, None)
            (row,) = checked_images(array[None] if hasattr(array, "ndim") else array, shape)
            shape = row.shape
            yield row.clone(), stretch  # a camera's loop may fill one buffer again and again


def checked_images(images: object, shape: tuple[int, ...] | None) -> Tensor:
    """A batch (N, C, H, W) of uint8, or of floats in [0, 1], whose images have `shape` if given."""
    if isinstance(images, np.ndarray):
        if images.dtype.kind not in "biuf" or images.itemsize > 8:
            raise InputError(f"images must be uint8, or floats in [0, 1], got {images.dtype}")
        native = images.dtype.newbyteorder("=")
        # A copy where a stride is negative, even on an axis of length 1.
        images = torch.from_numpy(np.require(images, native, ["C", "W"]).reshape(-1)).view(
            images.shape
        )
    if not isinstance(images, Tensor):
        raise InputError(f"images must be a tensor or an array, got {type(images).__name__}")
    if images.ndim != 4 or 0 in images.shape[1:]:
        raise InputError(
            f"images must be a batch of shape (N, C, H, W), got {tuple(images.shape)}: "
            "for one image, pass image[None]"
        )
    checked_shape(images.shape[1:])
    if shape is not None and images.shape[1:] != tuple(shape):
        raise InputError(
            f"images have shape {tuple(images.shape[1:])} (channels, height, width), but this "
            f"classifier takes {tuple(shape)}: convert and resize them first, or pass files"
        )
    if shape is None and images.shape[3] in (1, 3, 4) and min(images.shape[1:3]) >= _LEAST_SIDE:
        raise InputError(
            f"images of shape {tuple(images.shape)} seem to have their channels last: move them "
            "to second place, as in (N, C, H, W)"
        )
    if images.dtype != torch.uint8 and not images.is_floating_point():
        raise InputError(f"images must be uint8, or floats in [0, 1], got {images.dtype}")
    images = images.detach()
    if images.is_floating_point() and len(images):
        low, high = (float(end) for end in images.aminmax())
        if not 0 <= low <= high <= 1:
            raise InputError(
                f"float images must be finite and lie in [0, 1], but these span [{low:g}, "
                f"{high:g}]: σ and radii are in that unit, so normalise inside the encoder"
            )
    return images


def _is_picture(image: object) -> TypeGuard[Content]:
    return isinstance(image, str | os.PathLike | bytes | Image.Image) or hasattr(image, "read")


def _read(
    pictures: list[Content], shape: tuple[int, ...] | None, frame: Frame, exactly: bool
) -> Iterator[Any]:
    if shape is None or shape[1] != shape[2]:
        raise InputError(
            "this classifier knows no square size to read photos at: give it `image_size`, or "
            "pass arrays"
        )
    reader = read_exactly if exactly else read_image
    for pixels in read_images(pictures, reader, size=shape[1], channels=shape[0], frame=frame):
        if isinstance(pixels, InputError):
            raise pixels
        yield pixels


def unit_pixels(images: Tensor) -> Tensor:
    """Float32 pixels in [0, 1]."""
    return images.float() / 255 if images.dtype == torch.uint8 else images.float()


def queries(
    images: Images, shape: tuple[int, ...] | None, frame: Frame, *, exactly: bool
) -> tuple[int, Iterable[tuple[Tensor, float | None]]]:
    """Their number, and `each_image`. All are checked first, but many files aren't held at once."""
    each = partial(each_image, images, shape, frame, exactly=exactly)
    if isinstance(images, list | tuple) and len(images) > _HELD_AT_ONCE:
        return sum(1 for _ in each()), each()
    return len(held := list(each())), held

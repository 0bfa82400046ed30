"""The one way from an image file to pixels."""

import io
import warnings
from pathlib import Path
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from fewshot_cert.encoders.input_shape import checked_shape
from fewshot_cert.errors import InputError

Content = str | Path | io.BytesIO | Image.Image
Frame = Literal["whole", "crop"]
DEFAULT_FRAME: Frame = "whole"
MOST_MEGAPIXELS = 150

# Named, because Pillow hands some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF")
_READABLE = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif")
# Photos in other formats count as images too, so that they are refused by name, not passed over.
SUFFIXES = (*_READABLE, ".heic", ".heif", ".avif", ".jxl", ".jp2")


def read_image(
    image: Content, *, size: int, channels: int = 3, frame: Frame = DEFAULT_FRAME
) -> NDArray[np.uint8]:
    """The upright image, as pixels (channels, size, size). Clear is white.

    The whole frame is squeezed into the square. With `frame="crop"`, the central square is cut out.
    """
    checked_shape((channels, size, size))
    checked_frame(frame)
    if isinstance(image, Image.Image):
        return _pixels(image, size, channels, frame)
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(image, formats=_FORMATS) as opened,
        ):
            if opened.width * opened.height > MOST_MEGAPIXELS * 10**6:  # known before decoding
                raise Image.DecompressionBombError
            return _pixels(_upright(opened), size, channels, frame)
    except Image.DecompressionBombError as error:
        raise InputError(
            f"the image '{image}' is past the limit of {MOST_MEGAPIXELS} megapixels: shrink it"
        ) from error
    except Exception as error:  # each of Pillow's decoders fails in a way of its own
        is_unknown = isinstance(error, UnidentifiedImageError)
        cause = "it is damaged, or in another format" if is_unknown else error
        raise InputError(
            f"can't read the image '{image}' ({cause}): save it as JPEG or PNG, or remove it"
        ) from error


def checked_frame(frame: Frame) -> Frame:
    if frame not in get_args(Frame):
        raise InputError(f"`frame` must be whole or crop, got {frame!r}")
    return frame


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    exif = image.getexif()
    for tag in {*exif} - {ExifTags.Base.Orientation}:  # Pillow would fail on a malformed one
        del exif[tag]
    ImageOps.exif_transpose(image, in_place=True)
    return image


def _pixels(image: Image.Image, size: int, channels: int, frame: Frame) -> NDArray[np.uint8]:
    if image.mode.startswith("I") or image.mode == "F":  # `convert` would clip these at 255
        image = _eight_bit(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if image.mode != "RGB":  # or it would be copied
        image = image.convert("RGB")
    if channels == 1:
        image = image.convert("L")
    squared = ImageOps.fit if frame == "crop" else Image.Image.resize
    square = squared(image, (size, size), Image.Resampling.BICUBIC)
    return np.atleast_3d(np.array(square)).transpose(2, 0, 1)


def _eight_bit(grey: Image.Image) -> Image.Image:
    values, floats = np.asarray(grey), grey.mode == "F"
    if not 0 <= values.min() <= values.max() <= (1 if floats else 65535):
        raise ValueError("its pixels are neither 16-bit nor floats in [0, 1]")
    levels = np.rint(255 * values) if floats else values >> 8  # as Pillow treats 16-bit colour
    levels[values == grey.info.get("transparency")] = 255
    return Image.fromarray(levels.astype(np.uint8))

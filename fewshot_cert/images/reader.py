"""The one way from an image file to pixels."""

import io
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import IO, Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError

from fewshot_cert.errors import InputError
from fewshot_cert.images.colours import has_deep_colour, in_srgb
from fewshot_cert.images.resampling import FILTER, Resampled, resampled
from fewshot_cert.threads import in_threads, thread_count

Content = str | os.PathLike[str] | bytes | IO[bytes] | Image.Image
Pixels = NDArray[np.uint8]
Frame = Literal["whole", "crop"]
DEFAULT_FRAME: Frame = "whole"
MOST_MEGAPIXELS = 150

# Named, because Pillow hands some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF")
# The last four count as images too, so that they are refused by name and not passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"),
    *(".heic", ".heif", ".hif", ".avif", ".jxl", ".jp2", ".dng", ".dcm"),
)
_WITH_A_MAIN_PICTURE = ("MPO", "HEIF")  # beside which phones put depth maps and previews
_TURNS = {  # that undo each EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_LARGE_FILE = 2**15  # bytes; smaller files are mostly Python's work, which threads would slow down
_FILES_A_THREAD = 4
LARGEST_SIDE = 1024
_MOST_VALUES = 16 * LARGEST_SIDE**2


def read_image(
    image: Content, *, size: int, channels: int = 3, frame: Frame = DEFAULT_FRAME
) -> Pixels:
    """Read a photo as the classifier sees it: upright, in sRGB, and square.

    Args:
        image: a path, the bytes of a file, an open binary file, or a PIL image.
        size: the side of the square.
        channels: 3 for colour or 1 for grey.
        frame: "whole" squeezes all of the photo into the square, and "crop" cuts out its middle.

    Returns:
        The pixels, as uint8 of shape (channels, size, size).

    Example:
        >>> read_image("animals/otter/0.jpg", size=84).shape
        (3, 84, 84)
    """
    squared = ImageOps.fit if checked_frame(frame) == "crop" else Image.Image.resize
    with _seen(image, size, channels) as (seen, _):
        square = squared(seen.convert("L") if channels == 1 else seen, (size, size), FILTER)
    return np.atleast_3d(np.array(square)).transpose(2, 0, 1)


def read_exactly(image: Content, *, size: int, channels: int, frame: Frame) -> Resampled:
    """Like `read_image`, but with no rounding, so that a radius carries over to the file."""
    with _seen(image, size, channels) as (seen, is_grey):
        return resampled(seen, size, channels, is_grey=is_grey, crop=frame == "crop")


@contextmanager
def _seen(image: Content, size: int, channels: int) -> Iterator[tuple[Image.Image, bool]]:
    """The image in RGB, and whether its file is grey."""
    checked_shape((channels, size, size))
    if channels not in (1, 3):
        raise InputError(f"a photo is read with 1 or 3 `channels`, not {channels}: pass arrays")
    name = f" '{image}'" if isinstance(image, str | os.PathLike) else ""
    try:
        with ExitStack() as files:
            opened = image if isinstance(image, Image.Image) else _opened(image, files)
            seen = _as_seen(opened)
            yield seen, Image.getmodebase(opened.mode) == "L"
    except Image.DecompressionBombError as error:
        raise InputError(
            f"the image{name} is past the limit of {MOST_MEGAPIXELS} megapixels: shrink it"
        ) from error
    except Exception as error:  # each of Pillow's decoders fails in a way of its own
        raise InputError(
            f"can't read the image{name} ({getattr(error, 'strerror', None) or error}): save it "
            "as an ordinary 8-bit JPEG or PNG, or remove it"
        ) from error


def read_images(
    images: Iterable[Content], reader: Callable[..., Any] = read_image, **shape: Any
) -> Iterator[Any]:
    """For each in turn, what the reader gives or raises. Large files are decoded side by side."""

    def read(image: Content) -> Any:
        try:
            return reader(image, **shape)
        except InputError as error:
            return InputError(*error.args)  # its traceback would hold on to the decoded image

    waiting = iter(images)
    while some := list(islice(waiting, _FILES_A_THREAD * thread_count())):
        yield from in_threads(read, some) if _are_large_files(some) else map(read, some)


def checked_frame(frame: Frame) -> Frame:
    if frame not in get_args(Frame):
        raise InputError(f"`frame` must be whole or crop, got {frame!r}")
    return frame


def _are_large_files(images: list[Content]) -> bool:
    paths = [image for image in images if isinstance(image, str)]
    are_files = len(paths) == len(images) and os.path.isfile(paths[0])
    return are_files and os.path.getsize(paths[0]) > _LARGE_FILE


def _opened(content: str | os.PathLike[str] | bytes | IO[bytes], files: ExitStack) -> Image.Image:
    if isinstance(content, str | os.PathLike):
        content = files.enter_context(open(os.path.expanduser(content), "rb"))  # noqa: SIM115
    file = io.BytesIO(content) if isinstance(content, bytes) else content
    if not hasattr(file, "read"):
        raise TypeError(f"it is a {type(file).__name__}, not a file or a PIL image")
    try:
        return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        # Registering it with Pillow would change what the user's own code opens.
        from pillow_heif import HeifImageFile

        file.seek(0)
        try:
            return HeifImageFile(file)
        except SyntaxError:
            raise ValueError("it is damaged, or in another format") from None


def _as_seen(image: Image.Image) -> Image.Image:
    """What a viewer shows. The image itself is loaded, but not changed."""
    if image.width * image.height > MOST_MEGAPIXELS * 10**6:  # known before decoding
        raise Image.DecompressionBombError
    _require_one_picture(image)
    deep_colour = has_deep_colour(image)
    # Given its name, Pillow maps an uncompressed TIFF into memory, and then turns it wrongly.
    filename = vars(image).get("filename")
    vars(image).update({"filename": ""} if filename else {})
    try:
        image.load()
    finally:
        vars(image).update({"filename": filename} if filename else {})
    seen = in_srgb(image, deep_colour=deep_colour)
    turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    # Not `exif_transpose`, which fails on any other tag that is malformed.
    return seen if turn is None else seen.transpose(turn)


def _require_one_picture(image: Image.Image) -> None:
    is_chosen = image.format in _WITH_A_MAIN_PICTURE or image.tell() > 0
    if is_chosen or not getattr(image, "is_animated", False):
        return
    others = islice(ImageSequence.Iterator(image), 1, None)
    kind = ExifTags.Base.NewSubfileType  # odd for a smaller copy of the first page
    are_previews = all(getattr(page, "tag_v2", {}).get(kind, 0) % 2 for page in others)
    image.seek(0)
    if not are_previews:
        raise ValueError("it has several frames or pages, and only one can be labelled")


def checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """(channels, height, width), if it is within the limit."""
    if len(shape) != 3 or not all(type(size) is int and size >= 1 for size in shape):
        raise InputError(f"an image's shape must be three whole numbers from 1, got {shape!r}")
    if math.prod(shape[1:]) > LARGEST_SIDE**2 or math.prod(shape) > _MOST_VALUES:
        raise InputError(
            f"images of shape {tuple(shape)} are past the limit of {LARGEST_SIDE}×{LARGEST_SIDE} "
            "pixels, with 16 channels at that size: resize them, or lower `image_size`"
        )
    return tuple(shape)

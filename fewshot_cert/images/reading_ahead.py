"""Reading many images, with large files decoded side by side."""

import os
import warnings
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from fewshot_cert.encoders.lanes import in_lanes, lane_count
from fewshot_cert.errors import InputError
from fewshot_cert.images.reader import Content, Frame, read_image

_LARGE = 2**15  # bytes; smaller files are mostly Python's work, which threads would slow down
_FILES_A_LANE = 4
Pixels = NDArray[np.uint8]


def read_images(
    images: Iterable[Content], *, size: int, channels: int, frame: Frame
) -> Iterator[Pixels | InputError]:
    """For each in turn, what `read_image` gives or raises."""

    def read(image: Content) -> Pixels | InputError:
        try:
            return read_image(image, size=size, channels=channels, frame=frame)
        except InputError as error:
            return InputError(*error.args)  # its traceback would hold on to the decoded image

    waiting = iter(images)
    while some := list(islice(waiting, _FILES_A_LANE * lane_count())):
        with warnings.catch_warnings():  # threads restore the filters out of turn
            found = in_lanes(read, some) if _is_large(some[0]) else list(map(read, some))
        yield from found


def _is_large(image: Content) -> bool:
    return isinstance(image, str) and os.path.isfile(image) and os.path.getsize(image) > _LARGE

"""How images are grouped on their way through an encoder."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from fewshot_cert.bounds.spending import FIRST_READ

# Pixels a batch. On a CPU, 64 float32 maps of this many stay under 32 MiB, above which glibc takes
# fresh pages for every tensor. A GPU needs to be filled.
CPU_PIXELS, ACCELERATOR_PIXELS = 120_000, 2**22
# Values that a thread works on. More leave the cache, and fewer mostly wait for Python.
_MOST_THREAD_VALUES, _LEAST_THREAD_VALUES = 3 * 2**21, 2**16
_LARGEST_BATCH = 1024


class Piece(NamedTuple):
    """Float32 images that are made only when their turn comes, and are the same each time."""

    size: int
    make: Callable[[], Tensor]
    spot_check: Callable[[], Tensor] | None = None  # makes a batch of the first image alone

    @classmethod
    def of(cls, images: Tensor) -> "Piece":
        return cls(len(images), lambda: images)


def is_accelerator(device: torch.device) -> bool:
    return device.type != "cpu"


def images_within(room: int, each: int, *, at_least: int) -> int:
    """A power of two."""
    fitting = 2 ** math.floor(math.log2(room / each))
    return int(min(max(fitting, at_least), _LARGEST_BATCH))


def thread_batch(values: int) -> int:
    """The images that a thread takes at once, if each needs room for this many values."""
    # Draws are read in steps of FIRST_READ, so a larger piece would often be partly wasted.
    enough = images_within(_LEAST_THREAD_VALUES, values, at_least=FIRST_READ)
    return min(images_within(_MOST_THREAD_VALUES, values, at_least=1), enough)


def packed(parts: Iterable[Tensor], size: int) -> Iterator[Tensor]:
    """The same images in batches of exactly this size. The last one repeats an image to fill up.

    One shape means one choice of kernels, so an image rounds alike whichever batch it lands in.
    """
    held: list[Tensor] = []
    count = 0
    for part in parts:
        held.append(part)
        count += len(part)
        if count >= size:
            images, count = torch.cat(held) if len(held) > 1 else part, count % size
            whole, rest = images.tensor_split([len(images) - count])
            held = [rest] if count else []
            yield from whole.split(size)
    if held:
        yield torch.cat([*held, held[-1][-1:].expand(size - count, *held[-1].shape[1:])])

"""Streams of Gaussian noise that depend on their key alone: no global state, no batch size."""

import hashlib
import secrets

import torch
from torch import Tensor

from fewshot_cert.inference.batching import images_within, is_accelerator
from fewshot_cert.validation import Whole, checked

# A block is one call, and a GPU finishes a small one faster than Python can make the next.
_CPU_BLOCK_VALUES, _ACCELERATOR_BLOCK_VALUES = 2**17, 2**21
_LARGEST_BLOCK = 256
# PyTorch's CPU generator keeps 32 bits of its seed, so hashed seeds of two blocks could collide
# and repeat draws. Seeds that are an odd stride apart cannot, within 2³² blocks.
_STRIDE = 0x9E3779B97F4A7C15


def seed_or_entropy(seed: int | None) -> int:
    """The seed itself or, for None, fresh entropy from the operating system."""
    return secrets.randbits(128) if seed is None else int(checked("seed", seed, Whole))


def derived_seed(*key: str | int) -> int:
    """A 64-bit seed for one purpose, such as (seed, role, image)."""
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:8])


class NoiseStream:
    """Standard normal float32 draws 0, 1, 2, … of one shape, in blocks that are seeded singly.

    They are made on the device, and threads may share a stream.
    """

    def __init__(self, seed: int, shape: torch.Size, device: torch.device) -> None:
        values = _ACCELERATOR_BLOCK_VALUES if is_accelerator(device) else _CPU_BLOCK_VALUES
        self._block_size = min(images_within(values, shape.numel(), at_least=1), _LARGEST_BLOCK)
        self._seed, self._shape, self._device = seed, shape, device
        self._latest = -1, torch.empty(0)  # a block's index and its draws

    def add_to(self, image: Tensor, sigma: float, start: int, stop: int) -> Tensor:
        """image + σ·ε for the draws from `start` up to `stop`."""
        noisy = image.new_empty(stop - start, *image.shape)
        position = start
        while position < stop:
            index, offset = divmod(position, self._block_size)
            noise = self._load(index)[offset : offset + stop - position]
            rows = noisy[position - start : position - start + len(noise)]
            torch.add(image, noise, alpha=sigma, out=rows)
            position += len(noise)
        return noisy

    def _load(self, index: int) -> Tensor:
        latest, block = self._latest
        if index != latest:
            generator = torch.Generator(self._device)
            generator.manual_seed((self._seed + index * _STRIDE) % 2**64)
            size = self._block_size, *self._shape
            block = torch.randn(size, generator=generator, dtype=torch.float32, device=self._device)
            self._latest = index, block
        return block

"""Clean and noisy embeddings of images."""

import math
import time
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from fewshot_cert.bounds.budget import FIRST_READ
from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.encoders.inference import InferenceEncoder
from fewshot_cert.errors import InputError
from fewshot_cert.smoothing.arguments import is_number
from fewshot_cert.smoothing.images import unit_pixels
from fewshot_cert.smoothing.noise import NoiseStream, derived_seed

WINDOW = 2048  # embeddings held at once


class Sampler:
    """An encoder and a noise level: everything that the draws depend on but the image and seed."""

    def __init__(self, encoder: nn.Module, sigma: float, *, batch_size: int | None = None) -> None:
        if not (is_number(sigma) and sigma > 0):
            raise InputError(f"`sigma` must be a positive number, got {sigma!r}")
        self.sigma = float(sigma)
        self.encoder = InferenceEncoder(encoder, batch_size=batch_size)

    def clean(self, images: Tensor) -> Tensor:
        """The embeddings f(x) of a batch."""
        self.encoder.prepare(unit_pixels(images[0]), self.sigma)
        batches = images.split(self.encoder.batch_size(images.shape[1:]))
        return self.encoder.embed(map(unit_pixels, batches))

    def witness(self, shape: Sequence[int]) -> Tensor:
        """The embeddings of one fixed image, in which every grey level occurs, clean and noisy.

        They tell apart most encoders that have the same weights but other code.
        """
        levels = torch.arange(math.prod(shape)) * 157 % 256
        image = unit_pixels(levels.to(torch.uint8).reshape(*shape))
        noise = np.random.RandomState(0).standard_normal(image.shape)  # the same in every version
        self.encoder.prepare(image, self.sigma)
        noisy = image + self.sigma * torch.from_numpy(noise).float()
        return self.encoder.embed([torch.stack([image, noisy])]).cpu()

    def noisy(self, image: Tensor, *, seed: int, repeat: int = 0) -> "NoisyEmbeddings":
        """The draws for a query, keyed by its pixels. Each `repeat` gives independent ones."""
        image = unit_pixels(image).to(self.encoder.device)
        self.encoder.prepare(image, self.sigma)
        key = derived_seed(seed, "query", fingerprint([image]), repeat)
        return NoisyEmbeddings(self, image, NoiseStream(key, image.shape, image.device))


class NoisyEmbeddings:
    """The embeddings f(x + ε) of one image's draws, worked out as they are asked for.

    Draws always go through the encoder in the same batches, so not even their rounding depends
    on how they are asked for. Only the latest window is kept: read the windows in order.
    """

    def __init__(self, sampler: Sampler, image: Tensor, stream: NoiseStream) -> None:
        self._sampler, self._image, self._stream = sampler, image, stream
        self._batch_size = sampler.encoder.batch_size(image.shape)
        self._rows = torch.empty(0)
        self._first = self._end = 0  # of the draws in the rows
        self._drawn, self._seconds = 0, 0.0

    def __call__(self, start: int, stop: int) -> Tensor:
        first = start - start % WINDOW
        if stop > first + WINDOW:
            return torch.cat([self(start, first + WINDOW), self(first + WINDOW, stop)])
        if first != self._first:
            self._first = self._end = first
        if stop > self._end:
            self._draw(stop)
        return self._rows[start - first : stop - first]

    @property
    def seconds_a_draw(self) -> float:
        return self._seconds / self._drawn

    def _draw(self, stop: int) -> None:
        began, edges = time.perf_counter(), [self._end]
        while edges[-1] < stop:
            # Batches start small, since many questions are settled by a few dozen draws.
            size = min(self._batch_size, max(edges[-1], FIRST_READ))
            edges.append(min(edges[-1] + size, self._first + WINDOW))
        sigma, encoder = self._sampler.sigma, self._sampler.encoder
        batches = (self._stream.add_to(self._image, sigma, *ends) for ends in pairwise(edges))
        fresh = encoder.embed(batches, spot_check=self._end == 0)
        if self._end == self._first:
            self._rows = fresh.new_empty(WINDOW, fresh.shape[1])
        self._rows[self._end - self._first : edges[-1] - self._first] = fresh
        self._end, self._drawn = edges[-1], self._drawn + len(fresh)
        self._seconds += time.perf_counter() - began

"""Clean and noisy embeddings of images."""

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from fewshot_cert.bounds.spending import FIRST_READ
from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.inference.batching import Piece
from fewshot_cert.inference.encoder import InferenceEncoder
from fewshot_cert.smoothing.images import unit_pixels
from fewshot_cert.smoothing.noise import NoiseStream, derived_seed
from fewshot_cert.validation import Positive, checked

WINDOW = 2048  # embeddings held at once, of one image


class Sampler:
    """An encoder and a noise level: everything that the draws depend on but the image and seed."""

    def __init__(self, encoder: nn.Module, sigma: float, *, batch_size: int | None = None) -> None:
        self.sigma: float = checked("sigma", sigma, Positive)
        self.encoder = InferenceEncoder(encoder, batch_size=batch_size)

    def clean(self, images: Tensor) -> Tensor:
        """The embeddings f(x) of a batch."""
        shape = images.shape[1:]
        self.encoder.prepare(unit_pixels(images[0]), self.sigma)
        parts = images.split(self.encoder.piece_size(shape))
        return self.encoder.embed([Piece(len(p), partial(unit_pixels, p)) for p in parts], shape)

    def supports(self, images: Tensor, draws: int, advance: Callable[[int], object]) -> Tensor:
        """The mean embedding of so many noisy copies of each image or, for 0, the clean one.

        The noise depends on the pixels alone, so the same photos give the same classifier in any
        order and on any device. It needn't be secret, but it is apart from any query's.
        """
        shape, parts = images.shape[1:], []
        self.encoder.prepare(unit_pixels(images[0]), self.sigma)
        for some in images.split(math.ceil(self.encoder.round_size(shape) / max(draws, 1))):
            parts.append((self._mean_under_noise(some, draws) if draws else self.clean(some)).cpu())
            advance(len(some))
        return torch.cat(parts)

    def _mean_under_noise(self, images: Tensor, draws: int) -> Tensor:
        def noisy(pixels: Tensor, start: int, stop: int) -> Tensor:
            image = unit_pixels(pixels).cpu()
            key = derived_seed("support", fingerprint([image]))
            stream = NoiseStream(key, image.shape, image.device)
            return stream.add_to(image, self.sigma, start, stop)

        shape = images.shape[1:]
        spans = list(pairwise([*range(0, draws, self.encoder.piece_size(shape)), draws]))
        pieces = [
            Piece(stop - start, partial(noisy, image, start, stop))
            for image in images
            for start, stop in spans
        ]
        return self.encoder.embed(pieces, shape, pack=True).unflatten(0, (-1, draws)).mean(dim=1)

    def witness(self, shape: Sequence[int], sigma: float | None = None) -> Tensor:
        """The embeddings of one fixed image, in which every grey level occurs, clean and noisy.

        They tell apart most encoders that have the same weights but other code.
        """
        levels = torch.arange(math.prod(shape)) * 157 % 256
        image = unit_pixels(levels.to(torch.uint8).reshape(*shape))
        noise = np.random.RandomState(0).standard_normal(image.shape)  # the same in every version
        self.encoder.prepare(image, self.sigma)
        noisy = image + (sigma or self.sigma) * torch.from_numpy(noise).float()
        return self.encoder.embed([Piece.of(torch.stack([image, noisy]))], image.shape).cpu()

    def noisy(
        self, image: Tensor, *, seed: int, seen: Counter[str] | None = None
    ) -> "NoisyEmbeddings":
        """The draws for a query, keyed by its pixels.

        It is counted in `seen`, and each copy of an image there gets independent draws.
        """
        image, seen = unit_pixels(image), Counter() if seen is None else seen
        pixels = fingerprint([image])
        key = derived_seed(seed, "query", pixels, seen[pixels])
        seen[pixels] += 1
        image = image.to(self.encoder.device)
        self.encoder.prepare(image, self.sigma)
        image, sigma = self.encoder.before_noise(image, self.sigma)
        return NoisyEmbeddings(self, image, sigma, NoiseStream(key, image.shape, image.device))

    def draw(self, wanted: Mapping["NoisyEmbeddings", int]) -> None:
        """Take each image's draws up to a count, in one go. The images have one shape."""
        began = time.perf_counter()
        pieces = {each: missing for each, stop in wanted.items() if (missing := each.lacking(stop))}
        if not pieces:
            return
        # Threads that would wait for the last pieces draw ahead, for the furthest image.
        furthest, count = max(pieces, key=wanted.__getitem__), sum(map(len, pieces.values()))
        if wanted[furthest] > FIRST_READ:  # most images stop there
            idle = min(-count % self.encoder.threads(furthest.shape), count)
            pieces[furthest] = furthest.lacking(wanted[furthest], ahead=idle)
        everything = [piece for missing in pieces.values() for piece in missing]
        fresh = self.encoder.embed(everything, furthest.shape, pack=True)
        seconds_a_draw = (time.perf_counter() - began) / len(fresh)
        counts = [sum(piece.size for piece in missing) for missing in pieces.values()]
        for each, rows in zip(pieces, fresh.split(counts), strict=True):
            each.append(rows, seconds_a_draw * len(rows))


class NoisyEmbeddings:
    """The embeddings f(x + ε) of one image's draws, worked out as they are asked for.

    Draws are always cut into the same pieces, so not even their rounding depends on how they are
    asked for. Only the latest window is kept: read the windows in order.
    """

    def __init__(self, sampler: Sampler, image: Tensor, sigma: float, stream: NoiseStream) -> None:
        self._sampler, self.shape = sampler, image.shape
        self._noisy = partial(stream.add_to, image, sigma)
        self._piece_size = sampler.encoder.piece_size(image.shape)
        self._parts: list[Tensor] = []
        self._first = self._end = 0  # of the draws in the parts
        self._drawn, self._seconds = 0, 0.0

    def __call__(self, start: int, stop: int) -> Tensor:
        first = start - start % WINDOW
        if stop > first + WINDOW:
            return torch.cat([self(start, first + WINDOW), self(first + WINDOW, stop)])
        self._sampler.draw({self: stop})
        if len(self._parts) > 1:
            self._parts = [torch.cat(self._parts)]
        return self._parts[0][start - first : stop - first]

    @property
    def seconds_a_draw(self) -> float:
        return self._seconds / self._drawn

    def reaches(self, stop: int) -> bool:
        """Whether draw `stop` − 1 is at hand."""
        return self._first < stop <= self._end

    def lacking(self, stop: int, *, ahead: int = 0) -> list[Piece]:
        """Move to the window of draw `stop` − 1. Gives the pieces to embed and `append`, and up to
        `ahead` more."""
        if (first := (stop - 1) // WINDOW * WINDOW) != self._first:
            self._first = self._end = first
        edges = [self._end]
        while edges[-1] < first + WINDOW and edges[max(len(edges) - 1 - ahead, 0)] < stop:
            # Pieces start small, since many questions are settled by a few dozen draws.
            size = min(self._piece_size, max(edges[-1], FIRST_READ))
            edges.append(min(edges[-1] + size, first + WINDOW))
        return [
            Piece(
                end - start,
                partial(self._noisy, start, end),
                None if start else partial(self._noisy, 0, 1),
            )
            for start, end in pairwise(edges)
        ]

    def append(self, rows: Tensor, seconds: float) -> None:
        self._parts = [*self._parts, rows] if self._end > self._first else [rows]
        self._end, self._drawn = self._end + len(rows), self._drawn + len(rows)
        self._seconds += seconds

"""A user's encoder, frozen and checked, in the fastest form that computes the same function."""

import math
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, wraps
from itertools import accumulate
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.encoders.modules import is_compiled, require_module
from fewshot_cert.encoders.resized import Resize
from fewshot_cert.errors import InputError
from fewshot_cert.inference import batching
from fewshot_cert.inference.batching import Piece, images_within, packed
from fewshot_cert.inference.engine import Engine
from fewshot_cert.inference.forms import Form, fastest_form, unit_length
from fewshot_cert.inference.frozen import FrozenModule
from fewshot_cert.inference.guards import (
    DEPENDS_ON_BATCH,
    agree,
    ignores_batch_mates,
    probe_images,
    require_independence,
    rounding_tolerance,
)
from fewshot_cert.inference.precision import Quantised
from fewshot_cert.threads import in_threads, on_one_core, thread_count
from fewshot_cert.validation import Count, checked, first_problem

_BATCHES_A_ROUND = 16  # for each thread: then waiting for the last one costs little
_FINGERPRINT_LEVELS = 100  # few, so that another machine's rounding seldom shows
_R = TypeVar("_R")
_P = ParamSpec("_P")
_LOCKS: WeakKeyDictionary[object, Any] = WeakKeyDictionary()  # so that encoders can be copied


@dataclass
class _Route:
    """How images of one shape are run."""

    form: Form
    dimension: int  # of an embedding
    batch_size: int
    piece_size: int  # smaller, where each thread takes a piece
    compiled: Form | None = None  # for full batches


class _Outputs(NamedTuple):
    batched: list[Tensor]
    alone: list[Tensor]  # for the spot checks


def _one_at_a_time(
    method: Callable[Concatenate[Any, _P], _R],
) -> Callable[Concatenate[Any, _P], _R]:
    """The user's threads take turns, since their module may not be safe to share."""

    @wraps(method)
    def locked(self: Any, /, *arguments: _P.args, **options: _P.kwargs) -> _R:
        with _LOCKS.setdefault(self, threading.RLock()):
            return method(self, *arguments, **options)

    return locked


class InferenceEncoder:
    """Float32 images to float64 embeddings of length at most 1. The given module is not changed."""

    def __init__(self, encoder: nn.Module, *, batch_size: int | None = None) -> None:
        require_module(encoder)
        self._frozen = FrozenModule(encoder)
        self.device, self.fingerprint = self._frozen.device, self._frozen.fingerprint
        self.input_shape: tuple[int, ...] | None = getattr(encoder, "input_shape", None)
        self.dtype = self._frozen.dtype
        self._accelerated = batching.is_accelerator(self.device)
        self._compiles = self._accelerated and is_compiled(encoder)
        resizes = (part for part in encoder.modules() if isinstance(part, Resize))
        self._inner_pixels = max((math.prod(resize.size) for resize in resizes), default=1)
        self._plain = Form(self._frozen.module, self._frozen.dtype)
        self.tolerance = rounding_tolerance(self._frozen.dtype)
        self._routes: dict[torch.Size, _Route] = {}
        self._batch_size = None if batch_size is None else checked("batch_size", batch_size, Count)

    @property
    def module(self) -> nn.Module:
        """The encoder as it was given, before any rewriting."""
        self._frozen.require_unchanged()
        return self._frozen.module

    def require_unchanged(self) -> None:
        self._frozen.require_unchanged()

    @_one_at_a_time
    def prepare(self, image: Tensor, sigma: float) -> None:
        """Check the encoder and pick its form, once for each image shape."""
        self._frozen.require_unchanged()
        if image.shape in self._routes:
            return
        probes = probe_images(image.to(self.device), sigma)
        module = self._frozen.module
        int8 = module if isinstance(module, Quantised) else None
        # These are known to keep images apart, and may be dear to run.
        guarded = not (self._frozen.is_built_in or (int8 and int8.engine.batch_size == 1))
        probes = probes if guarded else probes[1:3]
        with self._frozen.evaluating():
            try:
                expected = self._plain.unit_embeddings(probes)
                if guarded:
                    require_independence(self._plain.unit_embeddings, probes, self.tolerance)
            except InputError:
                raise
            except Exception as error:  # the user's code, which can refuse in any way
                raise InputError(
                    f"the encoder can't take images of shape {tuple(image.shape)} (channels, "
                    f"height, width) in batches of any size ({type(error).__name__}: {error}): "
                    "give it the `image_size` and `channels` that it was made for and, if it was "
                    "exported, a batch size that is free"
                ) from error
            if self._frozen.is_opaque and not self._routes:
                fixed = probe_images(torch.full_like(probes[0], 0.5), 0.25)
                behaviour = self._plain.unit_embeddings(fixed).mul(_FINGERPRINT_LEVELS).round()
                self.fingerprint = fingerprint([self.fingerprint, behaviour.long()])
            if int8:
                form = replace(self._plain, thread_batch=int8.engine.batch_size)
            else:
                name = self.fingerprint if self._frozen.is_copy else None
                form = fastest_form(module, self._plain, probes, expected, exported_as=name)
            route = self._route(form, expected.shape[1], probes)
            # Again as it will really run, since a dependence may show only in a full batch.
            with suppress(RuntimeError):  # too little memory, and so the batches will shrink
                full, embed = next(packed([probes], route.piece_size)), form.unit_embeddings
                if guarded and not ignores_batch_mates(embed, full, embed(full)):
                    raise InputError(DEPENDS_ON_BATCH)
            self._routes[image.shape] = route
            if int8:
                self._routes[torch.Size(int8.engine.shape)] = route

    def before_noise(self, image: Tensor, sigma: float) -> tuple[Tensor, float]:
        """The image and σ to draw at. The mean noise of k×k pixels is Gaussian, with σ/k."""
        pooling = self._frozen.module.pooling if isinstance(self._frozen.module, Quantised) else 1
        return (
            (functional.avg_pool2d(image, pooling), sigma / pooling)
            if pooling > 1
            else (image, sigma)
        )

    @property
    def engine(self) -> str:
        """What has run the encoder so far."""
        runners = (route.form.module for route in self._routes.values())
        return "openvino" if any(isinstance(r, Engine | Quantised) for r in runners) else "pytorch"

    def dimension(self, shape: torch.Size) -> int:
        """Of the embeddings for a prepared shape."""
        return self._routes[shape].dimension

    def batch_size(self, shape: torch.Size) -> int:
        """How many images of a prepared shape the whole device takes at once."""
        return self._routes[shape].batch_size

    def piece_size(self, shape: torch.Size) -> int:
        """The size that suits the pieces of `embed`."""
        return self._routes[shape].piece_size

    def round_size(self, shape: torch.Size) -> int:
        """How many images one call to `embed` needs to keep the device busy."""
        return _BATCHES_A_ROUND * self.piece_size(shape) * self.threads(shape)

    def threads(self, shape: torch.Size) -> int:
        """How many pieces run side by side."""
        return thread_count() if self._routes[shape].form.thread_batch else 1

    def between_batches(self, work: Callable[[], _R], shape: torch.Size) -> _R:
        """Do a little work where it holds up the next batches least."""
        return on_one_core(work) if self.threads(shape) > 1 else work()

    @_one_at_a_time
    def embed(self, pieces: Sequence[Piece], shape: torch.Size, *, pack: bool = False) -> Tensor:
        """The embeddings of all the pieces, whose shape must have been prepared.

        With `pack`, an accelerator runs them together in full batches. The host waits for it only
        once all are queued.
        """
        route = self._routes[shape]
        with self._frozen.evaluating():
            while True:
                outputs, alone = self._within_memory(route, pieces, pack)
                embeddings = self.between_batches(partial(_joined, outputs), shape)
                if self._passes_spot_checks(pieces, embeddings, alone):
                    return embeddings
                if route.form is self._plain and not route.compiled:
                    raise InputError(DEPENDS_ON_BATCH)
                route.form, route.compiled = self._plain, None

    @_one_at_a_time
    def differentiable(self, batch: Tensor, *, unit_length: bool) -> Tensor:
        """The outputs for one batch of a prepared shape, with gradients if it asks for them."""
        form, batch = self._routes[batch.shape[1:]].form, batch.to(self.device)
        if batch.requires_grad and isinstance(form.module, Engine):
            form = self._plain
        with self._frozen.evaluating(gradients=batch.requires_grad):
            return form.unit_embeddings(batch) if unit_length else form(batch)

    def _route(self, form: Form, dimension: int, probes: Tensor) -> _Route:
        pixels = max(math.prod(probes.shape[2:]), self._inner_pixels)
        budget = batching.ACCELERATOR_PIXELS if self._accelerated else batching.CPU_PIXELS
        batch_size = self._batch_size or images_within(budget, pixels, at_least=2)
        piece_size = self._batch_size or form.thread_batch or batch_size
        route = _Route(form, dimension, batch_size, piece_size)
        if self._compiles:
            try:
                compiled = replace(form, module=torch.compile(form.module, dynamic=False))
                compiled(next(packed([probes], batch_size)))
                route.compiled = compiled
            except Exception as error:  # it needs tools that may be missing
                warnings.warn(f"the encoder runs uncompiled: {first_problem(error)}", stacklevel=2)
        return route

    def _within_memory(self, route: _Route, pieces: Sequence[Piece], pack: bool) -> _Outputs:
        """The outputs, from batches that are halved until they fit. The noise stays the same."""
        trial = replace(route)
        while True:
            try:
                outputs = self._outputs(trial, pieces, pack)
            except RuntimeError as error:  # Apple's GPUs have no error of its own for this
                is_full = isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)
                if trial.batch_size == 1 or not is_full:
                    raise
                trial.batch_size //= 2
            else:
                route.batch_size = trial.batch_size
                return outputs

    def _outputs(self, route: _Route, pieces: Sequence[Piece], pack: bool) -> _Outputs:
        def alone() -> list[Tensor]:
            firsts = (piece.spot_check() for piece in pieces if piece.spot_check)
            return [self._plain(image.to(self.device)) for image in firsts]

        if route.form.thread_batch:
            # One job for all the checks, since threads can't share the module.
            jobs: list[Callable[[], list[Tensor]]] = [alone]
            jobs += (partial(_run, route.form, piece) for piece in pieces)
            checks, *outputs = in_threads(torch.no_grad()(lambda job: job()), jobs)
            return _Outputs([output for (output,) in outputs], checks)
        parts = (piece.make().to(self.device) for piece in pieces)
        if pack and self._accelerated:
            full = map(route.compiled or route.form, packed(parts, route.batch_size))
            return _Outputs([torch.cat([*full])[: sum(piece.size for piece in pieces)]], alone())
        batches = (batch for part in parts for batch in part.split(route.batch_size))
        return _Outputs([*map(route.form, batches)], alone())

    def _passes_spot_checks(
        self, pieces: Sequence[Piece], embeddings: Tensor, alone: list[Tensor]
    ) -> bool:
        """Probes can't stand for every image. So a piece may ask that its first embedding be
        compared with what the untouched module gives for that image alone."""
        starts = accumulate((piece.size for piece in pieces), initial=0)
        rows = [row for piece, row in zip(pieces, starts, strict=False) if piece.spot_check]
        return not rows or agree(embeddings[rows], _joined(alone), self.tolerance)


def _run(form: Form, piece: Piece) -> list[Tensor]:
    return [form(piece.make())]


def _joined(outputs: list[Tensor]) -> Tensor:
    return unit_length(torch.cat(outputs))

"""A user's encoder, frozen and checked, in the fastest form that computes the same function."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewshot_cert.encoders.fingerprint import encoder_fingerprint
from fewshot_cert.encoders.probe import (
    agree,
    probe_images,
    require_independence,
    rounding_tolerance,
)
from fewshot_cert.encoders.rewrite import rewritten
from fewshot_cert.errors import InputError

# Pixels a batch. On a CPU, 64 float32 maps of this many stay under 32 MiB, above which glibc takes
# fresh pages for every tensor. A GPU needs to be filled.
_BATCH_PIXELS = {"cpu": 120_000, "accelerator": 2**22}
_LARGEST_BATCH = 1024


@dataclass(frozen=True)
class _Form:
    """One way to run the encoder."""

    module: nn.Module
    dtype: torch.dtype
    layout: torch.memory_format = torch.contiguous_format

    def __call__(self, images: Tensor) -> Tensor:
        # A copy, since an encoder may work on its input in place.
        output = self.module(images.to(self.dtype, memory_format=self.layout, copy=True))
        if not isinstance(output, Tensor) or output.ndim < 2 or len(output) != len(images):
            got = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise InputError(
                f"the encoder must return one vector an image, but for {len(images)} it gave {got}"
            )
        return output.flatten(1)

    def unit_embeddings(self, images: Tensor) -> Tensor:
        return _unit_length(self(images))


class InferenceEncoder:
    """Float32 images to float64 embeddings of length at most 1. The given module is not changed."""

    def __init__(self, encoder: nn.Module, *, batch_size: int | None = None) -> None:
        if not isinstance(encoder, nn.Module):
            raise InputError(f"the encoder must be an nn.Module, got {type(encoder).__name__}")
        if batch_size is not None and (not isinstance(batch_size, int) or batch_size < 1):
            raise InputError(f"`batch_size` must be a whole number from 1, got {batch_size!r}")
        with suppress(Exception):  # what can't be copied is run itself
            encoder = copy.deepcopy(encoder)
        tensors = chain(encoder.parameters(), encoder.buffers())
        like = next((t for t in tensors if t.is_floating_point()), torch.empty(0).float())
        self.device = like.device
        self.fingerprint = encoder_fingerprint(encoder)
        self.input_shape: tuple[int, ...] | None = getattr(encoder, "input_shape", None)
        self._plain = _Form(encoder, like.dtype)
        self._forms: dict[torch.Size, _Form] = {}
        self._batch_size = batch_size

    def prepare(self, image: Tensor, sigma: float) -> None:
        """Check the encoder and pick its form, once for each image shape."""
        if image.shape in self._forms:
            return
        probes = probe_images(image.to(self.device), sigma)
        tolerance = rounding_tolerance(self._plain.dtype)
        with self._evaluating():
            try:
                expected = self._plain.unit_embeddings(probes)
            except (RuntimeError, IndexError) as error:
                raise InputError(
                    f"the encoder can't take images of shape {tuple(image.shape)} (channels, "
                    f"height, width): {error}"
                ) from error
            require_independence(self._plain.unit_embeddings, probes, tolerance)
            self._forms[image.shape] = self._fastest_form(probes, expected, tolerance)

    def batch_size(self, shape: torch.Size) -> int:
        """How many images of this shape go through the encoder at once."""
        pixels = _BATCH_PIXELS["cpu" if self.device.type == "cpu" else "accelerator"]
        fitting = 2 ** math.floor(math.log2(pixels / math.prod(shape[1:])))
        return self._batch_size or int(min(max(fitting, 2), _LARGEST_BATCH))

    def embed(self, batches: Iterator[Tensor]) -> Tensor:
        """The embeddings of all the batches, whose shape must have been prepared."""
        with self._evaluating():
            outputs = [self._forms[batch.shape[1:]](batch.to(self.device)) for batch in batches]
            return _unit_length(torch.cat(outputs))

    def _fastest_form(self, probes: Tensor, expected: Tensor, tolerance: float) -> _Form:
        for layout in (torch.channels_last, torch.contiguous_format):
            with suppress(Exception):  # tracing runs the user's code, which can fail in any way
                module = rewritten(self._plain.module).to(memory_format=layout)  # type: ignore[call-overload]
                form = _Form(module, self._plain.dtype, layout)
                # Two batch sizes, in case tracing took one of them for a constant.
                if all(
                    agree(form.unit_embeddings(probes[:count]), expected[:count], tolerance)
                    for count in (len(probes), 1)
                ):
                    return form
        return self._plain

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """Eval mode at the module's own precision, whatever the caller has switched on."""
        modes = {part: part.training for part in self._plain.module.modules()}
        allowed_tf32 = torch.backends.cudnn.allow_tf32
        try:
            self._plain.module.eval()
            torch.backends.cudnn.allow_tf32 = False
            with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
                yield
        finally:
            torch.backends.cudnn.allow_tf32 = allowed_tf32
            for part, training in modes.items():
                part.training = training


def _unit_length(output: Tensor) -> Tensor:
    if not output.isfinite().all():
        raise InputError(
            "the encoder gave a non-finite embedding (NaN or infinity), so nothing can be "
            "certified: check its weights, and that it accepts noisy pixels outside [0, 1]"
        )
    # Apple's GPUs have no float64.
    output = output.cpu() if output.is_mps else output
    return functional.normalize(output.double(), dim=1, eps=1e-300)

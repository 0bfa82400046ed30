"""A user's encoder, frozen and checked, in the fastest form that computes the same function."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewshot_cert.encoders.frozen import FrozenModule
from fewshot_cert.encoders.probe import (
    DEPENDS_ON_BATCH,
    agree,
    probe_images,
    require_independence,
    rounding_tolerance,
)
from fewshot_cert.encoders.resized import Resize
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
        self._frozen = FrozenModule(encoder)
        self.device, self.fingerprint = self._frozen.device, self._frozen.fingerprint
        self.input_shape: tuple[int, ...] | None = getattr(encoder, "input_shape", None)
        self.dtype = self._frozen.dtype
        resizes = (part for part in encoder.modules() if isinstance(part, Resize))
        self._inner_pixels = max((math.prod(resize.size) for resize in resizes), default=1)
        self._plain = _Form(self._frozen.module, self._frozen.dtype)
        self._tolerance = rounding_tolerance(self._frozen.dtype)
        self._forms: dict[torch.Size, _Form] = {}
        self._batch_size = batch_size

    @property
    def module(self) -> nn.Module:
        """The encoder as it was given, before any rewriting."""
        self._frozen.require_unchanged()
        return self._frozen.module

    def prepare(self, image: Tensor, sigma: float) -> None:
        """Check the encoder and pick its form, once for each image shape."""
        self._frozen.require_unchanged()
        if image.shape in self._forms:
            return
        probes = probe_images(image.to(self.device), sigma)
        with self._frozen.evaluating():
            try:
                expected = self._plain.unit_embeddings(probes)
            except (RuntimeError, IndexError) as error:
                raise InputError(
                    f"the encoder can't take images of shape {tuple(image.shape)} (channels, "
                    f"height, width): {error}"
                ) from error
            require_independence(self._plain.unit_embeddings, probes, self._tolerance)
            self._forms[image.shape] = self._fastest_form(probes, expected)

    def batch_size(self, shape: torch.Size) -> int:
        """How many images of this shape go through the encoder at once."""
        pixels = _BATCH_PIXELS["cpu" if self.device.type == "cpu" else "accelerator"]
        fitting = 2 ** math.floor(math.log2(pixels / max(math.prod(shape[1:]), self._inner_pixels)))
        return self._batch_size or int(min(max(fitting, 2), _LARGEST_BATCH))

    def embed(self, batches: Iterable[Tensor], *, spot_check: bool = False) -> Tensor:
        """The embeddings of all the batches, whose shape must have been prepared.

        Probes can't stand for every image. So `spot_check` compares the first embedding with
        what the untouched module gives for that image alone.
        """
        outputs: list[Tensor] = []
        with self._frozen.evaluating():
            for batch in batches:
                run = self._checked if spot_check and not outputs else self._forms[batch.shape[1:]]
                outputs.append(run(batch.to(self.device)))
            return _unit_length(torch.cat(outputs))

    def differentiable(self, batch: Tensor, *, unit_length: bool) -> Tensor:
        """The outputs for one batch of a prepared shape, with gradients if it asks for them."""
        with self._frozen.evaluating(gradients=batch.requires_grad):
            output = self._forms[batch.shape[1:]](batch.to(self.device))
            return _unit_length(output) if unit_length else output

    def _checked(self, batch: Tensor) -> Tensor:
        shape, alone = batch.shape[1:], self._plain.unit_embeddings(batch[:1])
        for form in (self._forms[shape], self._plain):
            output = form(batch)
            if agree(_unit_length(output[:1]), alone, self._tolerance):
                self._forms[shape] = form
                return output
        raise InputError(DEPENDS_ON_BATCH)

    def _fastest_form(self, probes: Tensor, expected: Tensor) -> _Form:
        if torch.finfo(self._plain.dtype).bits < 32:  # rounding anew would make another encoder
            return self._plain
        for layout in (torch.channels_last, torch.contiguous_format):
            with suppress(Exception):  # tracing runs the user's code, which can fail in any way
                module = rewritten(self._plain.module).to(memory_format=layout)  # type: ignore[call-overload]
                form = _Form(module, self._plain.dtype, layout)
                # Two batch sizes, in case tracing took one of them for a constant.
                if all(
                    agree(form.unit_embeddings(probes[:count]), expected[:count], self._tolerance)
                    for count in (len(probes), 1)
                ):
                    return form
        return self._plain


def _unit_length(output: Tensor) -> Tensor:
    if not output.isfinite().all():
        raise InputError(
            "the encoder gave a non-finite embedding (NaN or infinity), so nothing can be "
            "certified: check its weights, and that it accepts noisy pixels outside [0, 1]"
        )
    # Apple's GPUs have no float64.
    output = output.cpu() if output.is_mps else output
    return functional.normalize(output.double(), dim=1, eps=1e-300)

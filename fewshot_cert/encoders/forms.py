"""Ways to run an encoder, and the choice of the fastest one that computes the same function."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewshot_cert.encoders.probe import agree, rounding_tolerance
from fewshot_cert.encoders.rewrite import rewritten
from fewshot_cert.errors import InputError


@dataclass(frozen=True)
class Form:
    module: Callable[[Tensor], object]
    dtype: torch.dtype
    layout: torch.memory_format = torch.contiguous_format
    is_graph: bool = False  # then none of the user's code runs, and threads may share it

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
        return unit_length(self(images))


def fastest_form(module: nn.Module, plain: Form, probes: Tensor, *, winograd: bool) -> Form:
    """Chosen by rule and never by timing, so that a seeded run repeats to the last bit."""
    expected, tolerance = plain.unit_embeddings(probes), rounding_tolerance(plain.dtype)
    for make in _candidates(module, plain.dtype, winograd):
        with suppress(Exception):  # tracing runs the user's code, which can fail in any way
            form = make()
            # Two batch sizes, in case tracing took one of them for a constant.
            if all(
                agree(form.unit_embeddings(probes[:count]), expected[:count], tolerance)
                for count in (len(probes), 1)
            ):
                return form
    return plain


def unit_length(output: Tensor) -> Tensor:
    if not output.isfinite().all():
        raise InputError(
            "the encoder gave a non-finite embedding (NaN or infinity), so nothing can be "
            "certified: check its weights, and that it accepts noisy pixels outside [0, 1]"
        )
    # Apple's GPUs have no float64.
    output = output.cpu() if output.is_mps else output
    return functional.normalize(output.double(), dim=1, eps=1e-300)


def _candidates(
    module: nn.Module, dtype: torch.dtype, winograd: bool
) -> Iterator[Callable[[], Form]]:
    # In half precision, rounding the weights anew would make another encoder.
    exact = torch.finfo(dtype).bits < 32

    def form(layout: torch.memory_format, *, winograd: bool = False) -> Form:
        graph = rewritten(module, exact=exact, winograd=winograd)
        return Form(graph.to(memory_format=layout), dtype, layout, is_graph=True)  # type: ignore[call-overload]

    if winograd and not exact:
        yield partial(form, torch.channels_last, winograd=True)
    yield partial(form, torch.channels_last)
    yield partial(form, torch.contiguous_format)

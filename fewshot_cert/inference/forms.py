"""Ways to run an encoder, and the choice of the fastest one that computes the same function."""

import heapq
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fewshot_cert.errors import InputError
from fewshot_cert.inference.batching import thread_batch
from fewshot_cert.inference.guards import agree, rounding_tolerance
from fewshot_cert.inference.rewrite import rewritten, use_fast_pooling
from fewshot_cert.inference.tracing import is_shareable, traced_copy
from fewshot_cert.inference.winograd import use_winograd

_HELD_AT_ONCE = 3  # tensors: a step's input and output, and a shortcut


@dataclass(frozen=True)
class Form:
    module: Callable[[Tensor], object]
    dtype: torch.dtype
    layout: torch.memory_format = torch.contiguous_format
    thread_batch: int | None = None  # only if threads may share it

    def __call__(self, images: Tensor) -> Tensor:
        # A copy, since an encoder may work on its input in place.
        output = self.module(images.to(self.dtype, memory_format=self.layout, copy=True))
        if not isinstance(output, Tensor) or output.ndim < 2 or len(output) != len(images):
            got = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise InputError(
                f"the encoder must return one vector an image, but for {len(images)} it gave "
                f"{got}: wrap it in a module whose `forward` returns the embeddings alone"
            )
        return output.flatten(1)

    def unit_embeddings(self, images: Tensor) -> Tensor:
        return unit_length(self(images))


def fastest_form(
    module: nn.Module, plain: Form, probes: Tensor, expected: Tensor, *, on_cpu: bool
) -> Form:
    """Chosen by rule and never by timing, so that a seeded run repeats to the last bit."""
    tolerance = rounding_tolerance(plain.dtype)

    def matches(make: Callable[[], Form], tolerance: float) -> Form | None:
        with suppress(Exception):  # tracing runs the user's code, which can fail in any way
            form = make()
            # Two batch sizes, in case tracing took one of them for a constant.
            if agree(form.unit_embeddings(probes), expected, tolerance) and agree(
                form.unit_embeddings(probes[:1]), plain.unit_embeddings(probes[:1]), tolerance
            ):
                return form
        return None

    # Half precision's tolerance could hide a wrong trace, so there the trace must match exactly.
    if _is_half(plain.dtype) and not matches(lambda: Form(traced_copy(module), plain.dtype), 0):
        return plain
    candidates = _candidates(module, probes[:1].to(plain.dtype), on_cpu)
    return next((form for make in candidates if (form := matches(make, tolerance))), plain)


def unit_length(output: Tensor) -> Tensor:
    if not output.isfinite().all():
        raise InputError(
            "the encoder gave a non-finite embedding (NaN or infinity), so nothing can be "
            "certified: check its weights, and that it accepts noisy pixels outside [0, 1]"
        )
    # Apple's GPUs have no float64.
    output = output.cpu() if output.is_mps else output
    return functional.normalize(output.double(), dim=1, eps=1e-300)


def _candidates(module: nn.Module, image: Tensor, on_cpu: bool) -> Iterator[Callable[[], Form]]:
    exact = _is_half(image.dtype)  # or rounding the weights anew would make another encoder

    def form(layout: torch.memory_format, *, winograd: bool = False) -> Form:
        graph = rewritten(module, exact=exact).to(memory_format=layout)  # type: ignore[call-overload]
        if not on_cpu:
            return Form(graph, image.dtype, layout)
        size = thread_batch(working_values(graph, image.clone(memory_format=layout)))
        shareable = is_shareable(graph)
        if winograd:
            use_winograd(graph, size)
            use_fast_pooling(graph)
        return Form(graph, image.dtype, layout, size if shareable else None)

    if on_cpu and not exact:  # an accelerator's libraries have a Winograd of their own
        yield partial(form, torch.channels_last, winograd=True)
    yield partial(form, torch.channels_last)
    yield partial(form, torch.contiguous_format)


def _is_half(dtype: torch.dtype) -> bool:
    return torch.finfo(dtype).bits < 32


def working_values(module: nn.Module, images: Tensor) -> int:
    """Roughly the most values that it holds at once for these images, but for its weights."""
    with _Sizes() as made:
        module(images)
    return sum(heapq.nlargest(_HELD_AT_ONCE, [images.numel(), *made.sizes]))


class _Sizes(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.sizes: list[int] = []

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        made = function(*args, **kwargs or {})
        if isinstance(made, Tensor) and made._base is None and not (args and made is args[0]):
            self.sizes.append(made.numel())
        return made

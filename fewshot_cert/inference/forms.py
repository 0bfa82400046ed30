"""Ways to run an encoder, and the choice of the fastest one that computes the same function."""

import copy
import heapq
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fewshot_cert.bounds.spending import FIRST_READ
from fewshot_cert.errors import InputError
from fewshot_cert.inference import batching
from fewshot_cert.inference.batching import thread_batch
from fewshot_cert.inference.engine import Engine, cached_engine, exported, wanted_engine
from fewshot_cert.inference.guards import agree, rounding_tolerance
from fewshot_cert.inference.rewrite import rewritten, use_fast_pooling
from fewshot_cert.inference.tracing import is_shareable, traced_copy
from fewshot_cert.inference.winograd import use_winograd

_WORTH_EXPORTING = 5_000_000  # multiplications an image; below it, Python's share is the larger
_ENGINE_ROOM = 2  # it is fastest on batches that are smaller by this much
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


@dataclass(frozen=True)
class Cost:
    """What one image takes in an encoder."""

    values: int  # roughly the most that are held at once, but for the weights
    products: int  # multiplications, in convolutions and linear layers
    convolution_share: float  # of those
    behaviour: Tensor  # its rounded output, which tells apart code that the fingerprint can't

    @classmethod
    def of(cls, module: nn.Module, image: Tensor) -> "Cost":
        with _Counter() as seen, torch.no_grad():
            output = module(image.clone())
        values = sum(heapq.nlargest(_HELD_AT_ONCE, [image.numel(), *seen.sizes]))
        products = seen.products.total()
        behaviour = unit_length(output.flatten(1)).mul(1000).round().long()
        return cls(values, products, seen.products[torch.conv2d] / max(products, 1), behaviour)

    @property
    def is_worth_exporting(self) -> bool:
        return self.products >= _WORTH_EXPORTING

    @property
    def engine_batch(self) -> int:
        return min(thread_batch(_ENGINE_ROOM * self.values), FIRST_READ)


def fastest_form(
    module: nn.Module, plain: Form, probes: Tensor, expected: Tensor, *, exported_as: str | None
) -> Form:
    """Chosen by rule and never by timing, so that a seeded run repeats to the last bit.

    `exported_as` is the module's fingerprint, if the engine may run it.
    """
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
    candidates = _candidates(module, probes[:1].to(plain.dtype), exported_as)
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


def _candidates(
    module: nn.Module, image: Tensor, exported_as: str | None
) -> Iterator[Callable[[], Form]]:
    exact = _is_half(image.dtype)  # or rounding the weights anew would make another encoder
    on_cpu = not batching.is_accelerator(image.device)
    cost = Cost.of(module, image) if on_cpu else None

    def form(layout: torch.memory_format, *, winograd: bool = False) -> Form:
        graph = rewritten(module, exact=exact).to(memory_format=layout)  # type: ignore[call-overload]
        if not cost:
            return Form(graph, image.dtype, layout)
        size, shareable = thread_batch(cost.values), is_shareable(graph)
        if winograd:
            use_winograd(graph, size)
            use_fast_pooling(graph)
        return Form(graph, image.dtype, layout, size if shareable else None)

    def in_engine(cost: Cost) -> Form:
        def export() -> Engine | None:
            with suppress(Exception):  # it runs the user's code, which can fail in any way
                batch = image.expand(cost.engine_batch, *image.shape[1:])
                return Engine.of(exported(copy.deepcopy(module), batch))
            return None

        grey = Cost.of(module, torch.full_like(image, 0.5)).behaviour
        engine = cached_engine([exported_as, grey, image.shape, cost.engine_batch], export)
        assert engine, "it can't be exported"
        return Form(engine, image.dtype, thread_batch=engine.batch_size)

    # An accelerator's libraries have a Winograd of their own.
    forms = [partial(form, torch.channels_last, winograd=True)] if cost and not exact else []
    wanted = wanted_engine() if exported_as and image.dtype == torch.float32 else "pytorch"
    if cost and cost.is_worth_exporting and wanted != "pytorch":
        # With AVX2 alone, the engine's direct convolution is slower than Winograd's.
        is_narrow = torch.backends.cpu.get_cpu_capability() == "AVX2" and wanted == "auto"
        forms.insert(is_narrow and cost.convolution_share > 0.2, partial(in_engine, cost))
    yield from forms
    yield partial(form, torch.channels_last)
    yield partial(form, torch.contiguous_format)


def _is_half(dtype: torch.dtype) -> bool:
    return torch.finfo(dtype).bits < 32


class _Counter(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.sizes: list[int] = []
        self.products: Counter[object] = Counter()

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        made = function(*args, **kwargs or {})
        if isinstance(made, Tensor) and made._base is None and not (args and made is args[0]):
            self.sizes.append(made.numel())
        if function in (torch.conv2d, functional.linear) and args[1:]:
            self.products[function] += made.numel() * args[1].shape[1:].numel()
        return made

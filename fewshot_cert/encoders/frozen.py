"""Holding a user's module still: in eval mode, at full precision, with the weights it came with."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FunctionType
from typing import Any

import torch
from torch import nn

from fewshot_cert.encoders.architectures import encoder_fingerprint
from fewshot_cert.encoders.fingerprint import is_opaque, own_attributes, weights_fingerprint
from fewshot_cert.encoders.tracing import has_hooks
from fewshot_cert.encoders.weights import first_weight
from fewshot_cert.encoders.wrappers import eager
from fewshot_cert.errors import InputError

_BACKENDS: Any = torch.backends
_FLOAT32_KERNELS = (
    _BACKENDS.cudnn.conv,
    _BACKENDS.cuda.matmul,
    _BACKENDS.mkldnn.conv,
    _BACKENDS.mkldnn.matmul,
)


class FrozenModule:
    """A copy of the module or, where a copy could differ from it, the module itself, watched."""

    def __init__(self, module: nn.Module) -> None:
        module = eager(module)
        tensors = [*module.parameters(), *module.buffers()]
        if any(nn.parameter.is_lazy(tensor) or tensor.is_meta for tensor in tensors):
            raise InputError("the encoder's weights have no values yet: load them first")
        self.module = copy_if_faithful(module)
        self._watched_weights = weights_fingerprint(module) if self.module is module else None
        self.fingerprint = encoder_fingerprint(module)
        self.is_opaque = is_opaque(module)
        like = first_weight(module)
        self.device, self.dtype = like.device, like.dtype

    def require_unchanged(self) -> None:
        if self._watched_weights and self._watched_weights != weights_fingerprint(self.module):
            raise InputError(
                "the encoder's weights have changed since the classifier was made, and it "
                "can't be copied: make a new classifier and enrol again"
            )

    @contextmanager
    def evaluating(self, *, gradients: bool = False) -> Iterator[None]:
        """Eval mode at the module's own precision, whatever the caller has switched on."""
        modes = {part: part.training for part in self.module.modules() if hasattr(part, "training")}
        reduced = [(k, p) for k in _FLOAT32_KERNELS if (p := k.fp32_precision) in ("tf32", "bf16")]
        try:
            if any(modes.values()):
                in_eval_mode(self.module)
            for kernel, _ in reduced:
                kernel.fp32_precision = "ieee"
            with (
                torch.inference_mode(False),
                torch.set_grad_enabled(gradients),
                torch.autocast(self.device.type, enabled=False),
            ):
                yield
        finally:
            for kernel, precision in reduced:
                kernel.fp32_precision = precision
            for part, training in modes.items() if self._watched_weights else ():  # not a copy
                part.training = training


def in_eval_mode(module: nn.Module) -> nn.Module:
    try:
        module.eval()
    except NotImplementedError:  # `torch.export` has fixed the mode of some part
        for part in module.modules():
            part.training = False
    return module


@torch.inference_mode(False)  # or no gradient could ever pass through the copy
def copy_if_faithful(module: nn.Module) -> nn.Module:
    """A copy or, where a copy could differ from it, the module itself."""
    if not _may_reach_back(module):
        with suppress(Exception):  # a lock, say, or a tensor with a gradient history
            return copy.deepcopy(module)
    return module


def _may_reach_back(module: nn.Module) -> bool:
    """Functions aren't copied, so a copy's hooks and lambdas would still use the original."""
    attributes = (value for part in module.modules() for _, value in own_attributes(part))
    return has_hooks(module) or any(
        isinstance(value, FunctionType) and not str(value.__module__).startswith("torch")
        for value in attributes
    )

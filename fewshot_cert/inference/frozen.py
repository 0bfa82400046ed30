"""Holding a user's module still: in eval mode, at full precision, with the weights it came with."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from fewshot_cert.encoders.architectures import OWN, describe, encoder_fingerprint
from fewshot_cert.encoders.fingerprint import fingerprint, is_opaque, weights_fingerprint
from fewshot_cert.encoders.modules import (
    copy_if_faithful,
    eager,
    first_weight,
    in_eval_mode,
)
from fewshot_cert.errors import InputError
from fewshot_cert.inference.precision import Quantised

_BACKENDS: Any = torch.backends
_FLOAT32_KERNELS = {
    "cuda": (_BACKENDS.cudnn.conv, _BACKENDS.cuda.matmul),
    "cpu": (_BACKENDS.mkldnn.conv, _BACKENDS.mkldnn.matmul),
}


class FrozenModule:
    """A copy of the module or, where a copy could differ from it, the module itself, watched."""

    def __init__(self, module: nn.Module) -> None:
        module = eager(module)
        tensors = [*module.parameters(), *module.buffers()]
        if any(nn.parameter.is_lazy(tensor) or tensor.is_meta for tensor in tensors):
            raise InputError("the encoder's weights have no values yet: load them first")
        self.module = copy_if_faithful(module)
        self._watched_weights = weights_fingerprint(module) if self.module is module else None
        if isinstance(module, Quantised):
            parts = module.engine.tensors.values()
            self.fingerprint = fingerprint([encoder_fingerprint(module.stand_in), *parts])
        else:
            self.fingerprint = encoder_fingerprint(module)
        self.is_built_in = describe(module)["name"] != OWN  # then none of the user's code runs
        self.is_opaque = not (self.is_built_in or isinstance(module, Quantised)) and is_opaque(
            module
        )
        self.is_copy = self.module is not module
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
        kernels = _FLOAT32_KERNELS.get(self.device.type, ())
        reduced = [(k, p) for k in kernels if (p := k.fp32_precision) in ("tf32", "bf16")]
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

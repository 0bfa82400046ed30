"""Holding a user's module still: in eval mode, at one precision, with the weights it came with."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, get_args

import torch
from torch import nn

from fewshot_cert.encoders.architectures import OWN, describe, encoder_fingerprint
from fewshot_cert.encoders.fingerprint import is_opaque, weights_fingerprint
from fewshot_cert.encoders.modules import (
    copy_if_faithful,
    eager,
    first_weight,
    in_eval_mode,
)
from fewshot_cert.errors import InputError

_BACKENDS: Any = torch.backends
_FLOAT32_KERNELS = (
    _BACKENDS.cudnn.conv,
    _BACKENDS.cuda.matmul,
    _BACKENDS.mkldnn.conv,
    _BACKENDS.mkldnn.matmul,
)
Precision = Literal["auto", "float32", "bfloat16", "float16"]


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
        self.is_built_in = describe(module)["name"] != OWN  # then none of the user's code runs
        self.is_opaque = not self.is_built_in and is_opaque(module)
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


def at_precision(encoder: nn.Module, precision: str | None) -> nn.Module:
    """A copy with its weights and arithmetic in that precision; for None, the encoder itself.

    "auto" is half precision where the encoder's device has units for it, and no change elsewhere.
    """
    if precision is None or not isinstance(encoder, nn.Module):
        return encoder
    if precision not in (known := get_args(Precision)):
        raise InputError(f"`precision` must be one of {', '.join(known)}; got {precision!r}")
    weight = first_weight(encoder)
    dtype = half_precision_of(weight.device) if precision == "auto" else getattr(torch, precision)
    if dtype in (None, weight.dtype):
        return encoder
    if (twin := copy_if_faithful(encoder)) is encoder:
        raise InputError(
            "this encoder can't be copied, so `precision` would change your own: cast it yourself, "
            f"with encoder.to({dtype})"
        )
    return twin.to(dtype)


def half_precision_of(device: torch.device) -> torch.dtype | None:
    """The half precision that the device has units for."""
    if device.type != "cpu":
        return torch.float16  # it rounds an eighth as much as bfloat16
    abilities = torch.cpu.get_capabilities()
    return torch.bfloat16 if abilities.get("avx512_bf16") or abilities.get("amx_bf16") else None

"""An encoder at another precision, which makes it another encoder."""

from typing import Literal, get_args

import torch
from torch import nn

from fewshot_cert.encoders.frozen import copy_if_faithful
from fewshot_cert.encoders.weights import first_weight
from fewshot_cert.errors import InputError

Precision = Literal["auto", "float32", "bfloat16", "float16"]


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

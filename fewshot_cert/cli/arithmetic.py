"""The encoder as it is certified: on its device, at its precision, compiled or not."""

from typing import cast

import torch
from torch import nn

from fewshot_cert.cli.settings import ArithmeticSettings
from fewshot_cert.encoders.batching import is_accelerator
from fewshot_cert.encoders.precision import at_precision


def as_certified(
    encoder: nn.Module, settings: ArithmeticSettings, device: torch.device
) -> nn.Module:
    encoder = at_precision(encoder.to(device), settings.precision)
    if settings.compile and is_accelerator(device):
        return cast(nn.Module, torch.compile(encoder))
    return encoder

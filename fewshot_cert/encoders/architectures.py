"""The encoders that a config or a checkpoint can name."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from fewshot_cert.encoders.conv4 import Conv4
from fewshot_cert.errors import InputError

ARCHITECTURES = {"conv4": Conv4}


def build_encoder(description: Mapping[str, Any]) -> nn.Module:
    """A new encoder from its `name` and its constructor's arguments."""
    arguments = dict(description)
    name = arguments.pop("name")
    if name not in ARCHITECTURES:
        raise InputError(f"unknown encoder {name!r}: choose from {', '.join(ARCHITECTURES)}")
    return ARCHITECTURES[name](**arguments)

"""Reading the encoder, and what it was trained for, out of a training checkpoint."""

import os
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fewshot_cert.encoders.architectures import build_encoder
from fewshot_cert.errors import InputError

FORMAT = 1
_SECTION = "fewshot_cert"
_PREFIX = "encoder."


@dataclass(frozen=True)
class Checkpoint:
    encoder: nn.Module
    architecture: dict[str, Any]  # what `build_encoder` takes
    settings: dict[str, Any]  # of the training run


def stamp(
    checkpoint: dict[str, Any], *, architecture: dict[str, Any], settings: dict[str, Any]
) -> None:
    """Add what `read_checkpoint` needs. Both must hold plain containers, numbers and strings."""
    checkpoint[_SECTION] = {"format": FORMAT, "architecture": architecture, "settings": settings}


def read_checkpoint(path: str | os.PathLike[str]) -> Checkpoint:
    """Load a checkpoint onto the CPU, without running any code from it."""
    if not Path(path).is_file():
        raise InputError(f"checkpoint '{path}' is not a file: give the path of a run's best.ckpt")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError) as e:
        raise InputError(
            f"checkpoint '{path}' is damaged, or holds more than weights and plain settings"
        ) from e
    if not isinstance(content, dict) or _SECTION not in content:
        raise InputError(f"'{path}' is not a checkpoint that fewshot_cert wrote")
    section = content[_SECTION]
    if section["format"] > FORMAT:
        raise InputError(
            f"checkpoint '{path}' has format {section['format']}, and this version reads up to "
            f"{FORMAT}: upgrade fewshot_cert"
        )
    with torch.device("meta"):  # spends no time, and no global random state, on initial weights
        encoder = build_encoder(section["architecture"])
    weights = {
        name.removeprefix(_PREFIX): value.contiguous()
        for name, value in content["state_dict"].items()
        if name.startswith(_PREFIX)
    }
    try:
        encoder.load_state_dict(weights, assign=True)
    except RuntimeError as error:
        raise InputError(f"the weights in '{path}' don't fit the encoder it names") from error
    return Checkpoint(encoder.eval(), section["architecture"], section["settings"])


def load_encoder(path: str | os.PathLike[str]) -> nn.Module:
    """The encoder of a checkpoint: a plain, differentiable module, on the CPU, in eval mode."""
    return read_checkpoint(path).encoder

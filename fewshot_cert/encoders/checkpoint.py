"""The one format of training checkpoints, saved encoders and saved classifiers.

Each has the encoder's weights under `encoder.`, and a header that describes the rest.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from pydantic import JsonValue, ValidationError
from torch import Tensor, nn

from fewshot_cert.encoders.architectures import OWN, describe, rebuilt
from fewshot_cert.encoders.compiled import eager
from fewshot_cert.encoders.frozen import copy_if_faithful, first_weight
from fewshot_cert.encoders.shipped import shipped_or_own
from fewshot_cert.encoders.tensor_files import (
    HEADER_KEY,
    TensorFile,
    read_tensor_file,
    write_tensor_file,
)
from fewshot_cert.encoders.validation import Strict, first_problem
from fewshot_cert.encoders.weights import fill, portable_weights
from fewshot_cert.errors import InputError

FORMAT = 1
_ENCODER, _CLASSIFIER = "encoder.", "classifier."


class _Header(Strict):
    format: int
    architecture: dict[str, JsonValue]
    settings: dict[str, Any]
    precision: Literal["float64", "float32", "bfloat16", "float16"] | None = None
    classifier: dict[str, JsonValue] | None = None


class OwnArchitectureError(InputError):
    """The file's encoder is a class of the user's, and none was given."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}: pass an instance of it as `encoder`")
        self.cause = cause


@dataclass(frozen=True)
class Checkpoint:
    encoder: nn.Module
    architecture: dict[str, Any]  # what `build_encoder` takes, unless its name is `OWN`
    settings: dict[str, Any]  # of the training run, if there was one
    classifier: TensorFile | None = None  # what a saved classifier has beside its encoder


def stamp(
    checkpoint: dict[str, Any], *, architecture: dict[str, Any], settings: dict[str, Any]
) -> None:
    """Add what `read_checkpoint` needs. Both must hold plain containers, numbers and strings."""
    checkpoint[HEADER_KEY] = {"format": FORMAT, "architecture": architecture, "settings": settings}


def write_checkpoint(
    path: str | os.PathLike[str],
    encoder: nn.Module,
    *,
    shape: tuple[int, ...] | None = None,
    settings: Mapping[str, Any] | None = None,
    classifier: TensorFile | None = None,
) -> None:
    """Save an encoder as safetensors. `shape` is that of its images, if it doesn't know it."""
    tensors = {_ENCODER + name: value for name, value in portable_weights(encoder).items()}
    header = {
        "format": FORMAT,
        "architecture": describe(encoder, shape),
        "settings": dict(settings or {}),
        "precision": precision_of(encoder),
    }
    if classifier:
        tensors |= {_CLASSIFIER + k: v.contiguous().clone() for k, v in classifier.tensors.items()}
        header["classifier"] = classifier.header
    write_tensor_file(path, tensors, header)


def read_checkpoint(path: str | os.PathLike[str], encoder: nn.Module | None = None) -> Checkpoint:
    """Load a file without running any code from it, into a copy of `encoder` if that is given."""
    file = read_tensor_file(shipped_or_own(path))
    header = _header(file, path)
    weights = file.under(_ENCODER)
    if encoder is not None:
        encoder = _filled(encoder, weights, header.precision, path)
    elif header.architecture.get("name") == OWN:
        raise OwnArchitectureError(
            f"'{path}' holds the weights of a custom class, {header.architecture.get('class')!r}, "
            "and a file may not choose code to run"
        )
    else:
        encoder = rebuilt(header.architecture, weights, source=path)
    if header.precision not in (None, precision_of(encoder)):
        raise InputError(f"'{path}' is damaged: its weights are not in {header.precision}")
    classifier = (
        TensorFile(file.under(_CLASSIFIER), header.classifier) if header.classifier else None
    )
    return Checkpoint(encoder.eval(), header.architecture, header.settings, classifier)


def load_encoder(path: str | os.PathLike[str], encoder: nn.Module | None = None) -> nn.Module:
    """The encoder of a checkpoint or saved classifier: a plain, differentiable module in eval mode.

    `path` may also name shipped weights: "mini_imagenet", "cifar_fs" or "omniglot". The encoder is
    on the CPU. For an architecture of your own, pass an instance as `encoder`: you get a copy of
    it, on its device, with the file's weights.
    """
    return read_checkpoint(path, encoder).encoder


def load_weights(encoder: nn.Module, path: str | os.PathLike[str]) -> None:
    """Fill the module itself, from a bare state dict or from a checkpoint's encoder."""
    file = read_tensor_file(shipped_or_own(path))
    fill(encoder, file.tensors if file.header is None else file.under(_ENCODER), source=path)


def precision_of(encoder: nn.Module) -> str:
    return str(first_weight(encoder).dtype).removeprefix("torch.")


def _header(file: TensorFile, path: object) -> _Header:
    if not isinstance(file.header, dict):
        raise InputError(
            f"'{path}' is not a checkpoint that fewshot_cert wrote: for bare weights, use "
            "encoder=own with `encoder.weights`"
        )
    version = file.header.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"'{path}' has format {version}, and this version reads up to {FORMAT}: upgrade "
            "fewshot_cert"
        )
    try:
        return _Header.model_validate(file.header)
    except ValidationError as error:
        raise InputError(f"'{path}' is damaged ({first_problem(error)}): get it again") from error


def _filled(
    given: nn.Module, weights: Mapping[str, Tensor], precision: str | None, path: object
) -> nn.Module:
    if not isinstance(given, nn.Module):
        raise InputError(f"`encoder` must be an instance of nn.Module, got {given!r}")
    encoder = copy_if_faithful(eager(given))
    if precision not in (None, precision_of(encoder)):
        encoder.to(getattr(torch, str(precision)))
    fill(encoder, weights, source=path)
    return encoder

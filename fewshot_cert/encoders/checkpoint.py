"""The one format of training checkpoints, saved encoders and saved classifiers.

Each has the encoder's weights under `encoder.`, and a header that describes the rest. A file that
names a `backbone` leaves out that network's weights, and has their changes under `adapter.`.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import torch
from pydantic import Field, JsonValue, ValidationError
from torch import Tensor, nn

from fewshot_cert.defaults import configured
from fewshot_cert.encoders.adapter import adapted
from fewshot_cert.encoders.architectures import OWN, describe, rebuilt
from fewshot_cert.encoders.huggingface import HuggingFace
from fewshot_cert.encoders.modules import (
    DEFAULTS_ATTRIBUTE,
    copy_if_faithful,
    eager,
    first_weight,
    in_eval_mode,
    require_module,
)
from fewshot_cert.encoders.shipped import pinned_weights, shipped_or_own
from fewshot_cert.encoders.tensor_files import (
    HEADER_KEY,
    TensorFile,
    read_tensor_file,
    write_tensor_file,
)
from fewshot_cert.encoders.weights import fill, portable_weights
from fewshot_cert.errors import InputError
from fewshot_cert.validation import Natural, Partial, Positive, Strict, first_problem

FORMAT = 2  # format 1 is the same, without the keys that have defaults here and in `SavedState`
ADAPTER, _ENCODER, _CLASSIFIER, _NETWORK = "adapter.", "encoder.", "classifier.", "network."
BACKGROUND = "background."
File = str | os.PathLike[str]

_Model = TypeVar("_Model", bound=Strict)
SupportDraws = Annotated[Natural, Field(le=1024)]


class _Header(Strict):
    format: int
    architecture: dict[str, JsonValue]
    settings: dict[str, Any]
    precision: Literal["float64", "float32", "bfloat16", "float16"] | None = None
    classifier: dict[str, JsonValue] | None = None
    backbone: str | None = None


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
    path: File,
    encoder: nn.Module,
    *,
    shape: tuple[int, ...] | None = None,
    settings: Mapping[str, Any] | None = None,
    classifier: TensorFile | None = None,
    background: "Background | None" = None,
) -> None:
    """Save an encoder as safetensors. `shape` is that of its images, if it doesn't know it."""
    tensors = {_ENCODER + name: value for name, value in portable_weights(encoder).items()}
    header = {
        "format": FORMAT,
        "architecture": describe(encoder, shape),
        "settings": dict(settings or {}),
        "precision": precision_of(encoder),
    }
    if background := background or defaults_of(eager(encoder)).background:
        tensors |= {BACKGROUND + name: part.clone() for name, part in background._asdict().items()}
    if classifier:
        tensors |= {_CLASSIFIER + k: v.contiguous().clone() for k, v in classifier.tensors.items()}
        header["classifier"] = classifier.header
    write_tensor_file(path, tensors, header)


def write_adapter(
    path: File,
    checkpoint: Checkpoint,
    factors: Mapping[str, Tensor],
    *,
    backbone: str,
    background: "Background | None" = None,
) -> None:
    """Save, in half precision, only what training added to a pinned backbone."""
    weights = portable_weights(checkpoint.encoder)
    tensors = {_ENCODER + k: v for k, v in weights.items() if not k.startswith(_NETWORK)}
    tensors |= {ADAPTER + name: factor for name, factor in factors.items()}
    tensors |= {BACKGROUND + k: v for k, v in background._asdict().items()} if background else {}
    exact = {_ENCODER + name for name, _ in checkpoint.encoder.named_buffers()}
    header = {
        "format": FORMAT,
        "architecture": checkpoint.architecture,
        "settings": checkpoint.settings,
        "backbone": backbone,
    }
    write_tensor_file(path, {k: v if k in exact else v.half() for k, v in tensors.items()}, header)


def read_checkpoint(
    path: File, encoder: nn.Module | None = None, *, backbone: File | None = None
) -> Checkpoint:
    """Load a file without running any code from it, into a copy of `encoder` if that is given."""
    file = read_tensor_file(shipped_or_own(path))
    header = _header(file, path)
    if (parts := file.under(BACKGROUND)).keys() not in ({*Background._fields}, set()):
        raise InputError(f"'{path}' is damaged (its background is not whole): get it again")
    defaults = _validated(
        Defaults,
        header.settings
        | (header.classifier or {})
        | {"background": Background(**parts) if parts else None},
        path,
    )
    weights = _weights(file, header, backbone, path)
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
    setattr(encoder, DEFAULTS_ATTRIBUTE, defaults)
    return Checkpoint(in_eval_mode(encoder), header.architecture, header.settings, classifier)


def load_encoder(
    path: File, encoder: nn.Module | None = None, *, backbone: File | None = None
) -> nn.Module:
    """The encoder of a checkpoint or saved classifier: a plain, differentiable module in eval mode.

    It is on the CPU, and brings the file's σ, head and `support_draws` to a `SmoothedClassifier`.

    Args:
        path: a file, or shipped weights: "photos", "mini_imagenet", "cifar_fs" or "omniglot".
        encoder: for an architecture of your own, an instance of it. You get a copy, on its device,
            with the file's weights.
        backbone: for "photos", a folder that holds DINOv2-small's `model.safetensors`. Without
            it, that file is downloaded once.

    Returns:
        A module from images (N, C, H, W) in [0, 1] to vectors (N, D).

    Example:
        >>> load_encoder("cifar_fs")(torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 128])
    """
    return read_checkpoint(path, encoder, backbone=backbone).encoder


def load_weights(encoder: nn.Module, path: File) -> None:
    """Fill the module itself, from a bare state dict or from a checkpoint's encoder."""
    file = read_tensor_file(shipped_or_own(path))
    if file.header is None:
        fill(encoder, file.tensors, source=path)
        return
    header = _header(file, path)
    if (
        isinstance(encoder, HuggingFace)
        and type(width := header.architecture.get("denoiser")) is int
    ):
        encoder.add_denoiser(width)
    fill(encoder, _weights(file, header, None, path), source=path)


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
    return _validated(_Header, file.header, path)


def _validated(kind: type[_Model], values: object, path: object) -> _Model:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise InputError(f"'{path}' is damaged ({first_problem(error)}): get it again") from error


def _weights(
    file: TensorFile, header: _Header, backbone: File | None, path: object
) -> dict[str, Tensor]:
    if header.backbone is None:
        return file.under(_ENCODER)
    network = {_NETWORK + k: v for k, v in pinned_weights(header.backbone, backbone).items()}
    try:
        network = adapted(network, file.under(ADAPTER))
    except InputError as error:
        raise InputError(f"'{path}' is damaged ({error}): get it again") from error
    return network | {name: weight.float() for name, weight in file.under(_ENCODER).items()}


def _filled(
    given: nn.Module, weights: Mapping[str, Tensor], precision: str | None, path: object
) -> nn.Module:
    require_module(given)
    encoder = copy_if_faithful(eager(given))
    if precision not in (None, precision_of(encoder)):
        encoder.to(getattr(torch, str(precision)))
    fill(encoder, weights, source=path)
    return encoder


class Background(NamedTuple):
    """Embeddings that come with an encoder: of photos of anything, and of frames of one colour."""

    photos: Tensor
    blanks: Tensor


class Defaults(Partial):
    """The settings that suit an encoder. They travel from its file, with the module."""

    sigma: Positive = configured("train")["sigma"]
    head: str = configured("train")["head"]
    support_draws: SupportDraws = configured("train")["support_draws"]
    precision: str | None = None
    background: Background | None = Field(default=None, exclude=True)


def defaults_of(encoder: nn.Module) -> Defaults:
    return getattr(encoder, DEFAULTS_ATTRIBUTE, None) or Defaults()

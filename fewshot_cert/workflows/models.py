"""The encoder that the settings ask for. Only from them is `_target_` ever resolved."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import torch
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from torch import nn

from fewshot_cert.encoders.architectures import OWN, build_encoder, describe
from fewshot_cert.encoders.checkpoint import (
    Checkpoint,
    OwnArchitectureError,
    defaults_of,
    load_weights,
    read_checkpoint,
)
from fewshot_cert.encoders.huggingface import HuggingFace, pretrained_encoder
from fewshot_cert.encoders.modules import copy_if_faithful, eager, in_eval_mode
from fewshot_cert.encoders.resized import Resized, taking
from fewshot_cert.encoders.shipped import DEFAULT_CHECKPOINT
from fewshot_cert.errors import InputError
from fewshot_cert.images.reader import checked_shape
from fewshot_cert.inference.batching import is_accelerator
from fewshot_cert.inference.precision import at_precision
from fewshot_cert.validation import Count, Partial
from fewshot_cert.workflows.settings import (
    ArithmeticSettings,
    Channels,
    DatasetSettings,
    EncoderSettings,
    ImagesSettings,
    Place,
    PretrainedSettings,
    RunSettings,
    why_not_made,
)

OWN_CLASS = "encoder._target_=my_module.MyClass"


def configured_encoder(settings: EncoderSettings, *, channels: int, image_size: int) -> nn.Module:
    checked_shape((channels, image_size, image_size))
    shape = {"channels": channels, "image_size": image_size}
    if settings.name == OWN:
        encoder = taking(own_encoder(settings), image_size)
    elif settings.name == HuggingFace.name:
        wanted = PretrainedSettings.checked({"encoder": settings.arguments}).encoder
        encoder = pretrained_encoder(wanted.model, resolution=wanted.resolution, **shape)
    else:
        if type(width := settings.arguments.get("width")) is not int or width < 1:
            raise InputError(f"`encoder.width` must be a whole number from 1, got {width!r}")
        encoder = build_encoder({"name": settings.name, **settings.arguments, **shape})
    if settings.weights:
        load_weights(encoder, Path(settings.weights).expanduser())
    return encoder


def own_encoder(settings: EncoderSettings) -> nn.Module:
    if settings.module is not None:
        return copy_if_faithful(eager(settings.module))
    target = settings.arguments.get("_target_")
    if not isinstance(target, str):
        raise InputError(f"an encoder of your own needs its class: add {OWN_CLASS}")
    try:
        encoder = instantiate(settings.arguments, _convert_="all")
    except InstantiationException as error:
        raise InputError(
            f"can't make `encoder._target_` {target} {why_not_made(target, error)}"
        ) from error
    if not isinstance(encoder, nn.Module):
        raise InputError(f"{target} must give an nn.Module, but gave {type(encoder).__name__}")
    return encoder


class _ModelSettings(Partial):
    checkpoint: Place | None
    backbone: Place | None
    encoder: EncoderSettings | None = None
    dataset: DatasetSettings | None
    image_size: Count | None
    channels: Channels | None


def encoder_at(checkpoint: Checkpoint, *, channels: int, image_size: int) -> nn.Module:
    """The encoder, for images of this size. It resizes them to its own after the noise."""
    side = checkpoint.architecture.get("image_size", image_size)
    if side == image_size:
        return checkpoint.encoder
    return Resized(checkpoint.encoder, (channels, side, side), image_size=image_size)


def configured_checkpoint(config: Mapping[str, Any]) -> Checkpoint:
    is_whole = "name" in (config.get("dataset") or {})  # or it only changes the checkpoint's
    settings = _ModelSettings.checked(
        {**config, "dataset": config["dataset"] if is_whole else None}
    )
    wanted, dataset = settings.encoder, settings.dataset
    if settings.checkpoint is not None or wanted is None:
        path = Path(settings.checkpoint or DEFAULT_CHECKPOINT).expanduser()
        return _from_file(path, wanted, settings.backbone)
    if not wanted.is_trained:
        raise InputError(f"{wanted.name} is untrained: add checkpoint=… or encoder.weights=…")
    own = getattr(wanted.module, "input_shape", None) or (None, None)
    channels = own[0] or settings.channels or (dataset.channels if dataset else 3)
    side = own[1] or settings.image_size or (dataset.image_size if dataset else None)
    if side is None:
        raise InputError("`image_size`, where the noise is added, is required: add image_size=…")
    encoder = in_eval_mode(configured_encoder(wanted, channels=channels, image_size=side))
    defaults = defaults_of(encoder).model_dump()
    return Checkpoint(encoder, describe(encoder, (channels, side, side)), defaults)


def _from_file(path: Path, wanted: EncoderSettings | None, backbone: str | None) -> Checkpoint:
    if wanted and (wanted.name != OWN or wanted.weights):
        raise InputError(
            "a checkpoint brings its own encoder and weights: leave out `encoder`, or give only "
            f"its class, as in {OWN_CLASS}"
        )
    try:
        return read_checkpoint(path, own_encoder(wanted) if wanted else None, backbone=backbone)
    except OwnArchitectureError as error:
        raise InputError(f"{error.cause}: add {OWN_CLASS}") from error


def as_certified(
    encoder: nn.Module, settings: RunSettings | ImagesSettings, device: torch.device
) -> nn.Module:
    """On its device, at its precision, and compiled if that is asked for."""
    encoder = encoder.to(device)
    encoder = at_precision(encoder, settings.precision, sigma=settings.sigma, shape=settings.shape)
    return compiled_if_asked(encoder, settings, device)


def compiled_if_asked(
    encoder: nn.Module, settings: ArithmeticSettings, device: torch.device
) -> nn.Module:
    if settings.compile and is_accelerator(device):
        return cast(nn.Module, torch.compile(encoder))
    return encoder

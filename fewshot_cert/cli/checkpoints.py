"""What `certify.py` works with: a file, or an encoder that is already trained."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from fewshot_cert.cli.encoders import OWN_CLASS, configured_encoder, own_encoder
from fewshot_cert.cli.settings import (
    Channels,
    Count,
    DatasetSettings,
    EncoderSettings,
    PartialSettings,
    Place,
)
from fewshot_cert.encoders.architectures import OWN, describe
from fewshot_cert.encoders.checkpoint import Checkpoint, OwnArchitectureError, read_checkpoint
from fewshot_cert.encoders.resized import Resized
from fewshot_cert.encoders.shipped import DEFAULT_CHECKPOINT
from fewshot_cert.errors import InputError


class _ModelSettings(PartialSettings):
    checkpoint: Place | None
    backbone: Place | None
    encoder: EncoderSettings | None = None
    dataset: DatasetSettings | None
    image_size: Count | None
    channels: Channels | None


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
    channels = settings.channels or (dataset.channels if dataset else 3)
    side = settings.image_size or (dataset.image_size if dataset else None)
    if side is None:
        raise InputError("`image_size`, where the noise is added, is required: add image_size=…")
    encoder = configured_encoder(wanted, channels=channels, image_size=side).eval()
    return Checkpoint(encoder, describe(encoder, (channels, side, side)), {})


def encoder_at(checkpoint: Checkpoint, *, channels: int, image_size: int) -> nn.Module:
    """The encoder, for images of this size. It resizes them to its own after the noise."""
    side = checkpoint.architecture.get("image_size", image_size)
    if side == image_size:
        return checkpoint.encoder
    return Resized(checkpoint.encoder, (channels, side, side), image_size=image_size)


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

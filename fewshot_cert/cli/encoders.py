"""The encoder that the settings ask for. Only here, and only from them, is `_target_` resolved."""

import re
from pathlib import Path

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from torch import nn

from fewshot_cert.cli.settings import EncoderSettings, PretrainedSettings
from fewshot_cert.encoders.architectures import OWN, build_encoder
from fewshot_cert.encoders.checkpoint import load_weights
from fewshot_cert.encoders.huggingface import HuggingFace
from fewshot_cert.encoders.pretrained import pretrained_encoder
from fewshot_cert.encoders.validation import first_problem
from fewshot_cert.errors import InputError
from fewshot_cert.images.shapes import checked_shape

OWN_CLASS = "encoder._target_=my_module.MyClass"


def configured_encoder(settings: EncoderSettings, *, channels: int, image_size: int) -> nn.Module:
    checked_shape((channels, image_size, image_size))
    shape = {"channels": channels, "image_size": image_size}
    if settings.name == OWN:
        encoder = own_encoder(settings)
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


def why_not_made(target: str, error: BaseException) -> str:
    """The error of the user's own code, which Hydra wraps in guesses of its own."""
    while error.__cause__ and re.match(r"Error (loading|locating|in call)", str(error)):
        error = error.__cause__
    missing = isinstance(error, ModuleNotFoundError) and target.startswith(f"{error.name}.")
    hint = "; set PYTHONPATH to its module's folder" * missing
    return f"({type(error).__name__}: {first_problem(error)}){hint}"


def own_encoder(settings: EncoderSettings) -> nn.Module:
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

"""The encoder that the settings ask for. Only here, and only from them, is `_target_` resolved."""

from pathlib import Path

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from torch import nn

from fewshot_cert.cli.settings import EncoderSettings, PretrainedSettings
from fewshot_cert.encoders.architectures import OWN, build_encoder
from fewshot_cert.encoders.checkpoint import load_weights
from fewshot_cert.encoders.huggingface import HuggingFace
from fewshot_cert.encoders.input_shape import checked_shape
from fewshot_cert.encoders.pretrained import pretrained_encoder
from fewshot_cert.encoders.validation import first_problem
from fewshot_cert.errors import InputError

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


def own_encoder(settings: EncoderSettings) -> nn.Module:
    target = settings.arguments.get("_target_")
    if not isinstance(target, str):
        raise InputError(f"an encoder of your own needs its class: add {OWN_CLASS}")
    try:
        encoder = instantiate(settings.arguments, _convert_="all")
    except InstantiationException as error:
        cause = error.__cause__ or error
        hint = "; set PYTHONPATH to its module's folder" * isinstance(cause, ImportError)
        raise InputError(
            f"can't make `encoder._target_` {target} ({first_problem(cause)}){hint}"
        ) from error
    if not isinstance(encoder, nn.Module):
        raise InputError(f"{target} must give an nn.Module, but gave {type(encoder).__name__}")
    return encoder

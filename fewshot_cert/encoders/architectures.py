"""The encoders that a config or a file can name."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from fewshot_cert.encoders.fingerprint import fingerprint, layers_fingerprint
from fewshot_cert.encoders.huggingface import HuggingFace
from fewshot_cert.encoders.modules import eager, has_hooks, is_compiled
from fewshot_cert.encoders.networks import Backbone, Conv4, ResNet6, ResNet7, ResNet12
from fewshot_cert.encoders.resized import Resize, Resized, taking
from fewshot_cert.encoders.weights import fill, stable_weights
from fewshot_cert.errors import InputError
from fewshot_cert.validation import first_problem

ARCHITECTURES: dict[str, type[Backbone]] = {
    kind.name: kind for kind in (Conv4, ResNet6, ResNet7, ResNet12, HuggingFace)
}
_RESIZED = "resized"
OWN = "own"  # the name of every other architecture: only its user can build it


def build_encoder(description: Mapping[str, Any]) -> nn.Module:
    """A new encoder from its `name` and its constructor's arguments."""
    arguments = dict(description)
    name = arguments.pop("name", None)
    if not isinstance(name, str) or name not in (*ARCHITECTURES, _RESIZED):
        raise InputError(f"unknown encoder {name!r}: choose from {', '.join(ARCHITECTURES)}")
    try:
        if name == _RESIZED:
            return taking(build_encoder(arguments["encoder"]), arguments["image_size"])
        return ARCHITECTURES[name](**arguments)
    except InputError:
        raise
    except Exception as error:  # each library refuses a bad value in a way of its own
        raise InputError(f"impossible settings for {name}: {first_problem(error)}") from error


def rebuilt(
    description: Mapping[str, Any], weights: Mapping[str, torch.Tensor], *, source: object
) -> nn.Module:
    """The described encoder, around these very tensors."""
    # No memory is taken on the description's word, and no time or random state on initial weights.
    with torch.device("meta"):
        encoder = build_encoder(description)
    fill(encoder, weights, source=source)
    return encoder


def describe(encoder: nn.Module, shape: tuple[int, ...] | None = None) -> dict[str, Any]:
    """What `build_encoder` would make this very encoder from or, failing that, a note of it."""
    encoder = eager(encoder)
    if isinstance(encoder, Backbone) and _is_as_built(encoder):
        return encoder.architecture
    size = {"channels": shape[0], "image_size": shape[1]} if shape and shape[1] == shape[2] else {}
    if (
        type(encoder) is Resized
        and _only_resizes(encoder)
        and (inner := describe(encoder.encoder))["name"] != OWN
    ):
        channels, side, _ = encoder.input_shape
        return {"name": _RESIZED, "channels": channels, "image_size": side, "encoder": inner}
    return {"name": OWN, "class": type(encoder).__qualname__, **size}


def encoder_fingerprint(encoder: nn.Module) -> str:
    """A digest that says which encoder a certificate is about."""
    encoder = eager(encoder)
    is_borrowed = any(isinstance(part, HuggingFace) for part in encoder.modules())
    if is_borrowed and (description := describe(encoder))["name"] != OWN:
        # The layers of `transformers` differ from release to release.
        weights = stable_weights(encoder.state_dict())
        return fingerprint([description, *(weights[name] for name in sorted(weights))])
    return layers_fingerprint(encoder)


def _only_resizes(wrapper: Resized) -> bool:
    is_patched = any("forward" in vars(part) for part in (wrapper, wrapper.resize))
    return type(wrapper.resize) is Resize and not (is_patched or has_hooks(wrapper))


def _is_as_built(encoder: Backbone) -> bool:
    """False for a subclass, and once a layer has been swapped or hooked."""
    try:
        twin = rebuilt(encoder.architecture, encoder.state_dict(), source=None)
    except InputError:
        return False
    layers = [type(part) for part in encoder.modules() if not is_compiled(part)]
    return (
        list(map(type, twin.modules())) == layers
        and not has_hooks(encoder)
        and layers_fingerprint(twin) == layers_fingerprint(encoder)
    )

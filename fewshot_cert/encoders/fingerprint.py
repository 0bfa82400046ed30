"""Short digests that say which encoder or head a certificate is about."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from fewshot_cert.encoders.modules import eager_name, is_compiled, own_attributes

_PLAIN = Tensor | np.ndarray | np.generic | int | float | str | None
_LIBRARIES = ("torch", "transformers", "lightning", "pytorch_lightning")


def fingerprint(parts: Iterable[object]) -> str:
    """A digest of tensors and plain values, the same on any device and in any memory layout."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            digest.update(repr((part.dtype, tuple(part.shape))).encode())
            values = part.detach().cpu().dequantize() if part.is_quantized else part.detach().cpu()
            digest.update(values.flatten().contiguous().view(torch.uint8).numpy().data)
        else:
            digest.update(f"{part!r}\0".encode())
    return digest.hexdigest()[:16]


def weights_fingerprint(encoder: nn.Module) -> str:
    return fingerprint(_leaves([list(encoder.state_dict().values()), list(encoder.buffers())]))


def layers_fingerprint(encoder: nn.Module) -> str:
    """A digest of the layers' types, attributes and weights. Of code it sees only the names."""
    layers = [
        (eager_name(name), type(layer), own_attributes(layer))
        for name, layer in encoder.named_modules()
        if not is_compiled(layer)
    ]
    return fingerprint([weights_fingerprint(encoder), *_leaves(layers)])


def is_opaque(encoder: nn.Module) -> bool:
    """Whether weights may hide from its fingerprint, as in a foreign object or a function."""
    layers = [layer for layer in encoder.modules() if not is_compiled(layer)]
    values = _flattened([own_attributes(layer) for layer in layers])
    foreign = (value for value in values if not isinstance(value, _PLAIN))
    return (
        not encoder.state_dict()
        or any(isinstance(layer, torch.jit.ScriptModule | torch.fx.GraphModule) for layer in layers)
        or any(not str(getattr(each, "__module__", "")).startswith(_LIBRARIES) for each in foreign)
    )


def _leaves(value: object) -> Iterator[object]:
    for leaf in _flattened(value):
        if isinstance(leaf, np.ndarray | np.generic):
            yield leaf.tolist()
        elif isinstance(leaf, _PLAIN):
            yield leaf
        else:  # its repr might hold an address
            yield getattr(leaf, "__qualname__", type(leaf).__qualname__)


def _flattened(value: object) -> Iterator[object]:
    if isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _flattened(item)
    else:
        yield value

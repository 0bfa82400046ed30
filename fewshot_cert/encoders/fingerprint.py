"""Short digests that say which encoder or head a certificate is about."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from fewshot_cert.encoders import defaults
from fewshot_cert.encoders.compiled import COMPILER_ATTRIBUTES, eager, eager_name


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


def encoder_fingerprint(encoder: nn.Module) -> str:
    """A digest of the layers' types, attributes and weights. Of code it sees only the names."""
    common = {*vars(nn.Module()), *COMPILER_ATTRIBUTES, defaults.ATTRIBUTE}
    layers = [
        (
            eager_name(name),
            type(layer),
            sorted(i for i in vars(layer).items() if i[0] not in common),
        )
        for name, layer in encoder.named_modules()
        if eager(layer) is layer
    ]
    return fingerprint([weights_fingerprint(encoder), *_leaves(layers)])


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif isinstance(value, np.ndarray | np.generic):
        yield value.tolist()
    elif isinstance(value, Tensor | int | float | str | None):
        yield value
    else:  # its repr might hold an address
        yield getattr(value, "__qualname__", type(value).__qualname__)

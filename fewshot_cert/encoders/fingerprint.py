"""Short digests that say which encoder or head a certificate is about."""

import hashlib
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn


def fingerprint(parts: Iterable[object]) -> str:
    """A digest of tensors and plain values, the same on any device and in any memory layout."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            digest.update(repr((part.dtype, tuple(part.shape))).encode())
            values = part.detach().cpu().dequantize() if part.is_quantized else part.detach().cpu()
            digest.update(values.flatten().contiguous().view(torch.uint8).numpy().data)
        else:
            digest.update(repr(part).encode())
    return digest.hexdigest()[:16]


def encoder_fingerprint(encoder: nn.Module) -> str:
    """A digest of the layers' types, plain attributes, weights and buffers; not of their code."""
    return fingerprint(_parts(encoder))


def _parts(encoder: nn.Module) -> Iterator[object]:
    for name, layer in encoder.named_modules():
        yield name, type(layer).__qualname__
        for key, value in sorted(vars(layer).items()):
            items = value if isinstance(value, tuple | list) else [value]
            public = key != "training" and not key.startswith("_")
            if public and all(isinstance(item, int | float | str | Tensor) for item in items):
                yield key
                yield from items
    yield from encoder.parameters()
    yield from encoder.buffers()

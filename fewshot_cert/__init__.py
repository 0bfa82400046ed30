"""Few-shot image classification with a certified ℓ2 radius."""

from importlib import import_module
from typing import TYPE_CHECKING

from fewshot_cert.errors import InputError as InputError

# Each is loaded on first use, so that a command's `--help` needn't wait for PyTorch.
_HOMES = {
    "Certificate": "smoothing.certificate",
    "RandomizedClassifier": "smoothing.randomized",
    "SmoothedClassifier": "smoothing.classifier",
    "load_encoder": "encoders.checkpoint",
    "pretrained_encoder": "encoders.pretrained",
    "read_image": "images.reader",
}
__version__ = "0.1.0"

if TYPE_CHECKING:
    from fewshot_cert.encoders.checkpoint import load_encoder as load_encoder
    from fewshot_cert.encoders.pretrained import pretrained_encoder as pretrained_encoder
    from fewshot_cert.images.reader import read_image as read_image
    from fewshot_cert.smoothing.certificate import Certificate as Certificate
    from fewshot_cert.smoothing.classifier import SmoothedClassifier as SmoothedClassifier
    from fewshot_cert.smoothing.randomized import RandomizedClassifier as RandomizedClassifier
else:
    __all__ = ["InputError", *_HOMES]

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_HOMES]

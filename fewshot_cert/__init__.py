"""Few-shot image classification with a certified ℓ2 radius."""

from fewshot_cert.data.image_reader import read_image
from fewshot_cert.encoders.checkpoint import load_encoder
from fewshot_cert.encoders.pretrained import pretrained_encoder
from fewshot_cert.errors import InputError
from fewshot_cert.smoothing.certificate import Certificate
from fewshot_cert.smoothing.classifier import SmoothedClassifier
from fewshot_cert.smoothing.randomized import RandomizedClassifier

__all__ = [
    "Certificate",
    "InputError",
    "RandomizedClassifier",
    "SmoothedClassifier",
    "load_encoder",
    "pretrained_encoder",
    "read_image",
]
__version__ = "0.1.0"

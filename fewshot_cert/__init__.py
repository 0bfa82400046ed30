"""Few-shot image classification with a certified ℓ2 radius."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from fewshot_cert.errors import InputError as InputError

__version__ = "0.1.0"


def lazy_exports(**homes: str) -> tuple[list[str], Callable[[str], object]]:
    """A package's `__all__` and `__getattr__`, so that nobody waits for what they don't use."""

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"{__name__} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{homes[name]}"), name)

    return list(homes), load


if TYPE_CHECKING:
    from fewshot_cert.encoders.checkpoint import load_encoder as load_encoder
    from fewshot_cert.encoders.huggingface import pretrained_encoder as pretrained_encoder
    from fewshot_cert.images.reader import read_image as read_image
    from fewshot_cert.smoothing.certificate import Certificate as Certificate
    from fewshot_cert.smoothing.classifier import SmoothedClassifier as SmoothedClassifier
    from fewshot_cert.smoothing.fitted import UNKNOWN as UNKNOWN
    from fewshot_cert.smoothing.randomized import RandomizedClassifier as RandomizedClassifier
    from fewshot_cert.workflows.calls import evaluate as evaluate
    from fewshot_cert.workflows.calls import train as train
    from fewshot_cert.workflows.reports import report as report
    from fewshot_cert.workflows.reports import table as table
else:
    __all__, __getattr__ = lazy_exports(
        UNKNOWN="smoothing.fitted",
        Certificate="smoothing.certificate",
        InputError="errors",
        RandomizedClassifier="smoothing.randomized",
        SmoothedClassifier="smoothing.classifier",
        evaluate="workflows.calls",
        load_encoder="encoders.checkpoint",
        pretrained_encoder="encoders.huggingface",
        read_image="images.reader",
        report="workflows.reports",
        table="workflows.reports",
        train="workflows.calls",
    )

    def __dir__() -> list[str]:
        return [*globals(), *__all__]

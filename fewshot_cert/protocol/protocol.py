"""How episodes are certified, and what is recorded of each query."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainSerializer
from torch import Tensor, nn

from fewshot_cert.defaults import configured
from fewshot_cert.errors import InputError
from fewshot_cert.smoothing.certificate import Certificate
from fewshot_cert.smoothing.certifiers import Certifier, certifier_for
from fewshot_cert.smoothing.certifiers.base import require_reachable
from fewshot_cert.smoothing.fitted import Label, trimmed_from
from fewshot_cert.smoothing.heads import Head
from fewshot_cert.smoothing.stopping import StoppingRule
from fewshot_cert.validation import (
    Count,
    Natural,
    NotNegative,
    Options,
    Probability,
    Radii,
    Strict,
    listed,
)

_VALIDATION = configured("train")["validation"]
RADII_IN_SIGMAS = (0, 0.25, 0.5, 1, 2)

Adaptation = Callable[[nn.Module, Tensor, Tensor], tuple[nn.Module, Tensor, Tensor]]
"""(encoder, support images, class indices) → (a new encoder, its head's weights and biases)"""


def certifier_named(bound: str | Certifier) -> Certifier:
    return certifier_for(bound=bound)


Bound = Annotated[Certifier, BeforeValidator(certifier_named), PlainSerializer(lambda c: c.bound)]


class Budget(Options):
    """How much is certified, and how. The defaults suit a validation during training."""

    episodes: Count = _VALIDATION["episodes"]
    certifier: Annotated[list[Bound], BeforeValidator(listed), Field(min_length=1)] = list(
        map(certifier_named, configured("common")["certifier"])
    )
    alpha: Probability = _VALIDATION["alpha"]
    n: Count = _VALIDATION["n"]
    radius: Radii | None = _VALIDATION["radius"]
    max_samples: Count | None = _VALIDATION["max_samples"]
    tolerance: NotNegative = _VALIDATION["tolerance"]

    @property
    def certifiers(self) -> tuple[Certifier, ...]:
        return tuple({certifier.bound: certifier for certifier in self.certifier}.values())

    def stopping(self) -> StoppingRule:
        given = self.model_dump(include={"alpha", "radius", "max_samples", "tolerance"})
        stopping = StoppingRule.to_certify(n=self.n if self.radius is None else None, **given)
        for certifier in self.certifier:
            certifier.spending(stopping)  # refuses a budget that the bound can't work with
        return stopping


class Trimming(Strict):
    """The settings of the trimmed head."""

    trim: Natural | None = configured("common")["trim"]
    poisoned: Natural = configured("common")["poisoned"]
    poisoned_in_all: bool = configured("common")["poisoned_in_all"]

    def for_head(self, head: object, fewest_shots: int) -> "Trimming":
        """With a `trim` that withstands `poisoned`, if none was given."""
        if head != "trimmed" and (self.poisoned or self.trim is not None):
            raise InputError("`poisoned` and `trim` are for head=trimmed: add that")
        is_too_little = self.trim is None and self.poisoned > trimmed_from(fewest_shots, None)
        trim = self.poisoned if is_too_little else self.trim
        return Trimming(trim=trim, poisoned=self.poisoned, poisoned_in_all=self.poisoned_in_all)


@dataclass(frozen=True)
class Protocol:
    episodes: int
    head: Head
    certifiers: tuple[Certifier, ...]
    stopping: StoppingRule
    sigma: float
    seed: int
    adaptation: Adaptation | None = None  # if given, it takes the place of the head
    support_draws: int = 0
    trimming: Trimming = field(default_factory=Trimming)

    @property
    def radii(self) -> tuple[float, ...]:
        """Where certified accuracy is reported. After an early stop, only those asked are fair."""
        return self.stopping.radii or tuple(self.sigma * share for share in RADII_IN_SIGMAS)

    def require_reachable(self, *, ways: int, threshold: float) -> None:
        for certifier in self.certifiers:
            require_reachable(
                certifier, self.stopping, sigma=self.sigma, classes=ways, threshold=threshold
            )


@dataclass(frozen=True)
class Record:
    """One query of one episode, under one bound."""

    episode: int
    image: str
    label: str
    certificate: Certificate
    plain_prediction: Label  # of the same encoder and head, without noise
    seconds: float = field(default=0.0, compare=False)  # that it would take with draws of its own
    engine: str = field(default="pytorch", compare=False)  # that ran the encoder

    @property
    def correct(self) -> bool:
        return self.certificate.label == self.label

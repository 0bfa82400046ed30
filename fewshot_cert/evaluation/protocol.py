"""How episodes are certified, and what is recorded of each query."""

from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor, nn

from fewshot_cert.smoothing.certificate import Certificate
from fewshot_cert.smoothing.certifiers import Certifier
from fewshot_cert.smoothing.goal import Goal
from fewshot_cert.smoothing.heads import Head
from fewshot_cert.smoothing.margins import Label
from fewshot_cert.smoothing.reach import require_reachable

RADII_IN_SIGMAS = (0, 0.25, 0.5, 1, 2)

Adaptation = Callable[[nn.Module, Tensor, Tensor], tuple[nn.Module, Tensor, Tensor]]
"""(encoder, support images, class indices) → (a new encoder, its head's weights and biases)"""


@dataclass(frozen=True)
class Protocol:
    episodes: int
    head: Head
    certifiers: tuple[Certifier, ...]
    goal: Goal
    sigma: float
    seed: int
    adaptation: Adaptation | None = None  # if given, it takes the place of the head
    support_draws: int = 0

    @property
    def radii(self) -> tuple[float, ...]:
        """Where certified accuracy is reported. After an early stop, only those asked are fair."""
        return self.goal.radii or tuple(self.sigma * share for share in RADII_IN_SIGMAS)

    def require_reachable(self, *, ways: int, threshold: float) -> None:
        for certifier in self.certifiers:
            require_reachable(
                certifier, self.goal, sigma=self.sigma, classes=ways, threshold=threshold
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

    @property
    def correct(self) -> bool:
        return self.certificate.label == self.label

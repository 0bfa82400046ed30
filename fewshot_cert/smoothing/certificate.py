"""The result of certifying one image."""

import json
import sys
from dataclasses import asdict, dataclass
from typing import Any

from fewshot_cert.smoothing.fitted import UNKNOWN, Answer


@dataclass(frozen=True)
class Certificate:
    """With probability at least 1 − alpha over the noise, either `label` is None or the smoothed
    classifier gives `label` at every x + δ with ‖δ‖₂ ≤ `radius`, in pixels scaled to [0, 1].
    """

    label: Answer | None  # a class, UNKNOWN for none of them, or None on abstention
    radius: float  # 0.0 on abstention
    samples: int
    rule: str
    bound: str
    sigma: float
    alpha: float
    encoder_fingerprint: str
    head_fingerprint: str
    threshold: float | None = None  # on nearness; without one, no answer is UNKNOWN
    poisoned: int = 0  # it also holds whatever replaces so many support images of each class
    poisoned_in_all: bool = False  # or so many of all the classes together
    file_radius: float | None = None  # the radius in the pixels of the file, where there is one

    @property
    def outcome(self) -> str:
        """One of "class", "unknown" and "abstain"."""
        return "abstain" if self.label is None else "unknown" if self.label is UNKNOWN else "class"

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Certificate":
        values = values | ({"label": UNKNOWN} if values["outcome"] == "unknown" else {})
        return cls(**{name: value for name, value in values.items() if name != "outcome"})

    def to_dict(self) -> dict[str, Any]:
        """Plain values. JSON has no infinity, so that radius becomes the largest float."""
        radii = {"radius": self.radius, "file_radius": self.file_radius}
        finite = {name: r and min(r, sys.float_info.max) for name, r in radii.items()}
        label = None if self.label is UNKNOWN else self.label
        return asdict(self) | finite | {"label": label, "outcome": self.outcome}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), ensure_ascii=False)

    def __str__(self) -> str:
        verdict = f"{self.label!r} within ℓ2 radius {rounded_down(self.radius, 4)}"
        if self.poisoned:
            verdict += f", {poison_in_words(self.poisoned, self.poisoned_in_all)}"
            verdict += ", and with no threshold for UNKNOWN" * (self.threshold is None)
        return (
            f"{'abstain' if self.label is None else verdict} ({self.rule} rule, {self.bound} "
            f"bound, σ = {self.sigma:g}, α = {self.alpha:g}, {self.samples:,} samples; "
            f"encoder {self.encoder_fingerprint}, head {self.head_fingerprint})"
        )


def poison_in_words(poisoned: int, in_all: bool) -> str:
    images = f"{poisoned} support image{'s' * (poisoned > 1)}"
    return f"whatever replaces up to {images} {'in all' if in_all else 'of each class'}"


def rounded_down(value: float, decimals: int) -> str:
    """So that even the printed figure is certified."""
    return f"{value - value % 10**-decimals if value < 1e9 else value:.{decimals}f}"

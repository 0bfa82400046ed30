"""The result of certifying one image."""

import json
import sys
from dataclasses import asdict, dataclass
from typing import Any

from fewshot_cert.smoothing.margins import Label


@dataclass(frozen=True)
class Certificate:
    """With probability at least 1 − alpha over the noise, either `label` is None or the smoothed
    classifier gives `label` at every x + δ with ‖δ‖₂ ≤ `radius`, in pixels scaled to [0, 1].
    """

    label: Label | None  # None on abstention
    radius: float  # 0.0 on abstention
    samples: int
    rule: str
    bound: str
    sigma: float
    alpha: float
    encoder_fingerprint: str
    head_fingerprint: str

    def to_dict(self) -> dict[str, Any]:
        """Plain values. JSON has no infinity, so that radius becomes the largest float."""
        return asdict(self) | {"radius": min(self.radius, sys.float_info.max)}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), ensure_ascii=False)

    def __str__(self) -> str:
        verdict = f"{self.label!r} within ℓ2 radius {rounded_down(self.radius, 4)}"
        return (
            f"{'abstain' if self.label is None else verdict} ({self.rule} rule, {self.bound} "
            f"bound, σ = {self.sigma:g}, α = {self.alpha:g}, {self.samples:,} samples; "
            f"encoder {self.encoder_fingerprint}, head {self.head_fingerprint})"
        )


def rounded_down(value: float, decimals: int) -> str:
    """So that even the printed figure is certified."""
    return f"{value - value % 10**-decimals if value < 1e9 else value:.{decimals}f}"

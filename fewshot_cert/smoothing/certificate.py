"""The result of certifying one image."""

import json
import sys
from dataclasses import asdict, dataclass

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

    def to_json(self) -> str:
        """One JSON object. JSON has no infinity, so that radius becomes the largest float."""
        fields = asdict(self) | {"radius": min(self.radius, sys.float_info.max)}
        return json.dumps(fields, ensure_ascii=False)

    def __str__(self) -> str:
        # Rounded down, so that even the printed radius is certified.
        radius = self.radius - self.radius % 1e-4 if self.radius < 1e9 else self.radius
        verdict = f"{self.label!r} within ℓ2 radius {radius:.4f}"
        return (
            f"{'abstain' if self.label is None else verdict} ({self.rule} rule, {self.bound} "
            f"bound, σ = {self.sigma:g}, α = {self.alpha:g}, {self.samples:,} samples; "
            f"encoder {self.encoder_fingerprint}, head {self.head_fingerprint})"
        )

"""Looking for the nearest image that a smoothed classifier gives another label."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fewshot_cert.evaluation.attacks import Attacker
from fewshot_cert.evaluation.judge import CHANGED, Judge
from fewshot_cert.evaluation.pgd import diameter
from fewshot_cert.smoothing.margins import Label

_DOUBLINGS = 8


@dataclass(frozen=True)
class Change:
    image: Tensor
    label: Label | None
    distance: float


class ChangeSearch:
    """Keeps the nearest change of label that the judge has confirmed."""

    def __init__(self, image: Tensor, attacker: Attacker, judge: Judge) -> None:
        self._image, self._attacker, self._judge = image, attacker, judge
        self.nearest: Change | None = None

    @staticmethod
    def most_rulings(bisections: int) -> int:
        """Of one call to `outward`."""
        return _DOUBLINGS + bisections

    def attack(self, radius: float) -> str:
        """The judge's ruling on strong PGD at this radius."""
        return self._try(self._attacker.strong_pgd(radius).to(self._image.device))

    def outward(self, failed: float, first: float, bisections: int) -> None:
        """Double the radius from `first` until the label changes, then close in on `failed`."""
        radius = first
        for _ in range(_DOUBLINGS):
            if self.nearest or failed >= diameter(self._image):
                break
            if self.attack(radius) != CHANGED:
                failed, radius = radius, 2 * radius
        for step in range(bisections):
            if not (self.nearest and self.nearest.distance):
                return
            failed = failed if failed < self.nearest.distance else 0.0
            middle = (failed + self.nearest.distance) / 2
            # The best direction hardly turns once the bracket is narrow, so it is only shortened.
            if step < 2:
                outcome = self.attack(middle)
            else:
                shorter = torch.lerp(
                    self._image, self.nearest.image, middle / self.nearest.distance
                )
                outcome = self._try(shorter.clamp(0, 1))
            if outcome != CHANGED:
                failed = middle

    def _try(self, image: Tensor) -> str:
        outcome, label = self._judge.rule(image)
        distance = torch.dist(image.cpu().double(), self._image.cpu().double()).item()
        if outcome == CHANGED and (self.nearest is None or distance < self.nearest.distance):
            self.nearest = Change(image, label, distance)
        return outcome

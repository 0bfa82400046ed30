"""The win test: bet on Z > t, draw after draw. It may be read at any time (Ville's inequality).

`values` holds one row of draws of Z ∈ [−1, 1] for each threshold t ∈ (−1, 1).
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fewshot_cert.bounds.bisection import Array, last_that_holds


@dataclass(frozen=True)
class WinTest:
    """Rejects E Z ≤ t wrongly with probability at most `level`, however often it is read."""

    level: float
    max_samples: int

    @property
    def stakes(self) -> Array:
        """The shares of wealth put at risk. The best one shrinks as 1/√samples."""
        extra = max(0, math.ceil(math.log(self.max_samples / 16_000, 4)))
        return 0.95 * 0.5 ** np.arange(7 + extra)

    def passes(self, values: Array, thresholds: Array, *, repeats: int = 1) -> NDArray[np.bool_]:
        """Whether the wealth has reached 1/level. Each value stands for `repeats` draws."""
        gains = (values - thresholds[:, None]) / (1 + thresholds[:, None])  # never below −1
        log_wealths = [repeats * np.log1p(stake * gains).sum(axis=1) for stake in self.stakes]
        log_mean_wealth = np.logaddexp.reduce(log_wealths) - math.log(len(log_wealths))
        return log_mean_wealth >= -math.log(self.level)

    def lower_mean(self, values: Array, thresholds: Array, *, repeats: int = 1) -> Array:
        """The largest threshold that the draws would pass: a lower bound on E Z.

        Where they don't even pass `thresholds`, it returns these, which certify nothing.
        """
        return last_that_holds(
            lambda raised: self.passes(values, raised, repeats=repeats),
            thresholds,
            np.maximum(thresholds, values.mean(axis=1)),
        )

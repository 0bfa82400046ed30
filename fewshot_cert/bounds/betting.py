"""The win test: bet on Z > t, draw after draw. It may be read at any time (Ville's inequality)."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import brentq

from fewshot_cert.bounds import Array

Repeats = int | Array

_PRECISION = 1e-12
_MOMENT_ROUNDING = 1e-7


@dataclass(frozen=True)
class WinTest:
    """Rejects E Z ≤ t wrongly with probability at most `level`, however often it is read.

    `values` are draws of Z ∈ [−1, 1], each standing for `repeats` draws, and t lies in (−1, 1].
    """

    level: float
    max_samples: int

    @cached_property
    def stakes(self) -> Array:
        """The shares of wealth put at risk. The best one shrinks as 1/√samples."""
        extra = max(0, math.ceil(math.log(self.max_samples / 16_000, 4)))
        return 0.95 * 0.5 ** np.arange(7 + extra)

    def passes(self, values: Array, threshold: float | Array, *, repeats: Repeats = 1) -> bool:
        """Whether the wealth has reached 1/level: in every row, given a column of thresholds."""
        return bool((self._log_surplus(threshold, values, repeats) >= 0).all())

    def lower_mean(self, values: Array, threshold: float, *, repeats: Repeats = 1) -> float:
        """The largest threshold that the draws would pass: a lower bound on E Z.

        If they don't even pass `threshold`, it returns that, which certifies nothing.
        """
        if self._log_surplus(threshold, values, repeats) <= 0:
            return threshold
        root = brentq(self._log_surplus, threshold, 1, (values, repeats), xtol=_PRECISION)
        return max(threshold, root - 2 * _PRECISION)  # the safe side of the root

    def sure_mean(self, n: int, mean: Array, mean_square: Array) -> Array:
        """Thresholds that any n draws with these moments pass: a cheap floor under `lower_mean`.

        For a stake c and a gain x ≥ −1, log(1 + cx) ≥ cx − ψx², with ψ = −log(1 − c) − c. So one
        stake alone makes the wealth wherever a quadratic in 1 + t is at most 0.
        """
        stakes = self.stakes[:, None]
        psi = -np.log1p(-stakes) - stakes
        a = stakes + psi - math.log(self.level / len(stakes)) / n
        b = (stakes + 2 * psi) * (1 + mean)
        discriminant = b**2 - 4 * a * psi * (1 + 2 * mean + mean_square)
        roots = np.where(discriminant > 0, b + np.sqrt(np.abs(discriminant)), 0) / (2 * a)
        return roots.max(axis=0) - 1 - _MOMENT_ROUNDING

    def _log_surplus(self, threshold: float | Array, values: Array, repeats: Repeats) -> Array:
        """log(wealth · level), which falls as the threshold rises."""
        gains = (values - threshold) / (1 + threshold)  # never below −1
        log_wealths = (repeats * np.log1p(np.multiply.outer(self.stakes, gains))).sum(axis=-1)
        return np.logaddexp.reduce(log_wealths) + math.log(self.level / len(self.stakes))

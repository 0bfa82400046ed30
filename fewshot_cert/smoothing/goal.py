"""What one call asks of the certifier."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fewshot_cert.errors import InputError
from fewshot_cert.smoothing.arguments import is_number, is_whole
from fewshot_cert.smoothing.limits import LARGEST_N, MOST_SAMPLES

DEFAULT_N = 1000
DEFAULT_ALPHA = 1e-3


@dataclass(frozen=True)
class Goal:
    """The best radius from `n` draws; or a yes or no for each of `radii`; or just a label."""

    alpha: float = DEFAULT_ALPHA
    n: int | None = None
    radii: tuple[float, ...] = ()
    max_samples: int | None = None
    tolerance: float = 0.0  # a radius is given up once it can't be passed by this much

    def __post_init__(self) -> None:
        if not (is_number(self.alpha) and 0 < self.alpha < 1):
            raise InputError(f"`alpha` must lie strictly between 0 and 1, got {self.alpha!r}")
        object.__setattr__(self, "alpha", float(self.alpha))
        for name, limit in (("n", LARGEST_N), ("max_samples", MOST_SAMPLES)):
            count = getattr(self, name)
            if count is None:
                continue
            if not (is_whole(count) and count >= 1):
                raise InputError(f"`{name}` must be a whole number from 1, got {count!r}")
            if count > limit:
                raise InputError(f"`{name}` is {count:,}, past the limit of {limit:,}: lower it")
            object.__setattr__(self, name, int(count))
        if not (is_number(self.tolerance) and self.tolerance >= 0):
            raise InputError(f"`tolerance` must be a number from 0, got {self.tolerance!r}")
        object.__setattr__(self, "tolerance", float(self.tolerance))
        if self.tolerance and not self.radii:
            raise InputError("`tolerance` says when to give up on a `radius`: give one too")
        if self.n and self.radii:
            raise InputError("give `n` (the best radius from n draws) or `radius`, not both")
        if self.n and self.max_samples and self.max_samples < self.n:
            raise InputError(f"`max_samples` ({self.max_samples}) is below `n` ({self.n})")

    @classmethod
    def to_certify(
        cls,
        *,
        alpha: float,
        n: int | None,
        radius: float | Sequence[float] | None,
        max_samples: int | None,
        tolerance: float,
    ) -> "Goal":
        """The goal of a call to `certify`, which without `n` or `radius` takes the default n."""
        if radius is None:
            return cls(alpha, DEFAULT_N if n is None else n, (), max_samples, tolerance)
        radii = np.ravel(radius).tolist()
        if not radii or not all(is_number(r) and r >= 0 for r in radii):
            raise InputError(f"`radius` must be a number from 0, or a list of them, got {radius!r}")
        return cls(alpha, n, tuple(sorted({float(r) for r in radii})), max_samples, tolerance)

    @property
    def label_only(self) -> bool:
        return not self.n and not self.radii

    @property
    def sample_limit(self) -> int:
        return self.max_samples or 16 * (self.n or DEFAULT_N)

"""When sampling stops: what one call asks for, and the largest problems that are taken on."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from fewshot_cert.defaults import configured
from fewshot_cert.errors import InputError
from fewshot_cert.validation import Count, NotNegative, Options, Probability, Radii, checked

DEFAULT_N: int = configured("common")["n"]
DEFAULT_ALPHA: float = configured("common")["alpha"]
MOST_CLASSES = 100_000
LARGEST_N = 10_000_000
MOST_SAMPLES = 16 * LARGEST_N
_MOST_SCORES = 10**9  # of one image, at eight bytes each


class StoppingRule(Options):
    """The best radius from `n` draws; or a yes or no for each of `radii`; or just a label."""

    alpha: Probability = DEFAULT_ALPHA
    n: Annotated[Count, Field(le=LARGEST_N)] | None = None
    radii: tuple[NotNegative, ...] = ()
    max_samples: Annotated[Count, Field(le=MOST_SAMPLES)] | None = None
    tolerance: NotNegative = 0.0  # a radius is given up once it can't be passed by this much

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.tolerance and not self.radii:
            raise InputError("`tolerance` says when to give up on a `radius`: give one too")
        if self.n and self.radii:
            raise InputError("give `n` (the best radius from n draws) or `radius`, not both")
        if self.n and self.max_samples and self.max_samples < self.n:
            raise InputError(f"`max_samples` ({self.max_samples}) is below `n` ({self.n})")
        return self

    @classmethod
    def to_certify(
        cls, *, n: int | None = None, radius: float | Sequence[float] | None = None, **others: Any
    ) -> Self:
        """The rule of a call to `certify`, which without `n` or `radius` takes the default n."""
        if radius is None:
            return cls(n=DEFAULT_N if n is None else n, **others)
        return cls(n=n, radii=tuple(sorted({*checked("radius", radius, Radii)})), **others)

    @property
    def label_only(self) -> bool:
        return not self.n and not self.radii

    @property
    def sample_limit(self) -> int:
        return self.max_samples or 16 * (self.n or DEFAULT_N)


def require_within_limits(*, classes: int, n: int | None = None) -> None:
    if classes > MOST_CLASSES:
        raise InputError(f"{classes:,} classes are past the limit of {MOST_CLASSES:,}: use fewer")
    if n and classes * n > _MOST_SCORES:
        raise InputError(
            f"{classes:,} classes × n = {n:,} is past the limit of {_MOST_SCORES:,} scores an "
            f"image: lower `n` to {_MOST_SCORES // classes:,}"
        )

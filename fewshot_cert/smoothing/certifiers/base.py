"""What the adaptive loop needs from a bound. Radii here are in units of σ."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from contextlib import suppress
from functools import partial

from fewshot_cert.bounds.spending import FIRST_READ, AlphaSpending, growing_sizes, split_alpha
from fewshot_cert.errors import InputError
from fewshot_cert.smoothing.fitted import FittedHead, LinearHead
from fewshot_cert.smoothing.margins import Draws, PairwiseMargins
from fewshot_cert.smoothing.stopping import MOST_SAMPLES, StoppingRule

# Reading the win test costs no α, so it is read often. Each look takes a share, so they are fewer.
_READ_GROWTH = 1.04
_LOOK_GROWTH = 4 / 3


class Certifier(ABC):
    """A bound, as the decisions that the sequential test asks for. Subclass it for one of your own.

    `rule` says which smoothed classifier it is about: "mean", "median" or "vote". `bound` is its
    name in certificates. It keeps the guarantee if `winner` is wrong, over all reads together, with
    probability at most `spending.win_level`, and each look's `radius` is too large with probability
    at most `spending.look_level`.
    """

    rule: str
    bound: str
    takes_any_head = False  # or only a linear one with no threshold

    def spending(self, stopping: StoppingRule) -> AlphaSpending:
        """The reads, looks and levels of a call."""
        if stopping.radii:
            looks = growing_sizes(FIRST_READ, stopping.sample_limit, growth=_LOOK_GROWTH, block=16)
            return split_alpha(stopping.alpha, reads=looks, looks=looks)
        reads = growing_sizes(
            stopping.n or FIRST_READ, stopping.sample_limit, growth=_READ_GROWTH, block=32
        )
        return split_alpha(stopping.alpha, reads=reads, looks=(stopping.n,) if stopping.n else ())

    @abstractmethod
    def winner(self, draws: Draws, spending: AlphaSpending) -> int | None:
        """The class that the draws prove to be the smoothed classifier's, if there is one."""

    def is_clear(self, margins: PairwiseMargins, rounding: float) -> bool:
        """Whether a winner's margins, by this rule, are too wide to be the encoder's rounding."""
        return bool((margins.rough_means() > margins.thresholds + rounding).all())

    @abstractmethod
    def radius(self, draws: Draws, winner: int, spending: AlphaSpending) -> float:
        """The radius that the draws prove for the winner."""

    def hoped_radius(self, draws: Draws, spending: AlphaSpending) -> float:
        """An optimistic guess at the radius that the last look would give. It proves nothing."""
        return math.inf

    def ceiling(self, threshold: float, classes: int, spending: AlphaSpending) -> float:
        """The radius that perfect draws would give, for a class with this highest threshold."""
        return math.inf


def require_reachable(
    certifier: Certifier, stopping: StoppingRule, *, sigma: float, classes: int, threshold: float
) -> None:
    """Raise unless perfect draws would certify every radius, for a class with this threshold."""

    def ceiling(max_samples: int | None) -> float:
        spending = certifier.spending(stopping.model_copy(update={"max_samples": max_samples}))
        return sigma * certifier.ceiling(threshold, classes, spending)

    radius = max(stopping.radii, default=0.0) + stopping.tolerance
    if radius == 0 or threshold == -1 or ceiling(stopping.max_samples) > radius:
        return
    limit = certifier.spending(stopping).max_samples
    enough = limit
    while enough < MOST_SAMPLES and ceiling(enough) <= radius:
        enough = min(2 * enough, MOST_SAMPLES)
    if ceiling(enough) <= radius:
        way_out = "no practical number of samples reaches it, so lower it or raise `sigma`"
    else:
        needed = bisect_left(range(enough), True, lo=limit, key=lambda n: ceiling(n) > radius)
        way_out = f"it needs at least {needed:,} samples, so raise `max_samples` or `sigma`"
    asked = f"radius {radius:g}{', with the `tolerance`,' * bool(stopping.tolerance)}"
    raise InputError(
        f"{asked} is out of reach: with {limit:,} samples at σ = {sigma:g} and α = "
        f"{stopping.alpha:g}, `{certifier.bound}` certifies at most {ceiling(limit):.3g}; {way_out}"
    )


def require_reachable_by(
    head: FittedHead, certifier: Certifier, stopping: StoppingRule, sigma: float
) -> None:
    """Raise unless perfect draws would certify every radius for some class of this head."""
    is_plain = isinstance(head, LinearHead) and head.threshold is None
    if not (is_plain or certifier.takes_any_head):
        raise InputError(
            f"`{certifier.bound}` takes neither a threshold nor the trimmed head: choose the "
            "median or the mean rule"
        )
    if not stopping.radii:
        return
    require = partial(
        require_reachable, certifier, stopping, sigma=sigma, classes=len(head.outcomes)
    )
    # One class usually settles it, and finding the easiest compares all pairs.
    if rivals := head.rivals(0):
        with suppress(InputError):
            require(threshold=rivals.highest_threshold)
            return
    if head.easiest_threshold is not None:
        require(threshold=head.easiest_threshold)

"""Refusing a radius that no run of draws could certify."""

from bisect import bisect_left
from contextlib import suppress
from dataclasses import replace
from functools import partial

from fewshot_cert.errors import InputError
from fewshot_cert.smoothing.certifiers import Certifier
from fewshot_cert.smoothing.goal import Goal
from fewshot_cert.smoothing.limits import MOST_SAMPLES
from fewshot_cert.smoothing.margins import LinearHead


def require_reachable(
    certifier: Certifier, goal: Goal, *, sigma: float, classes: int, threshold: float
) -> None:
    """Raise unless perfect draws would certify every radius, for a class with this threshold."""

    def ceiling(max_samples: int | None) -> float:
        plan = certifier.plan(replace(goal, max_samples=max_samples))
        return sigma * certifier.ceiling(threshold, classes, plan)

    radius = max(goal.radii, default=0.0) + goal.tolerance
    if radius == 0 or threshold == -1 or ceiling(goal.max_samples) > radius:
        return
    limit = certifier.plan(goal).max_samples
    enough = limit
    while enough < MOST_SAMPLES and ceiling(enough) <= radius:
        enough = min(2 * enough, MOST_SAMPLES)
    if ceiling(enough) <= radius:
        way_out = "no practical number of samples reaches it, so lower it or raise `sigma`"
    else:
        needed = bisect_left(range(enough), True, lo=limit, key=lambda n: ceiling(n) > radius)
        way_out = f"it needs at least {needed:,} samples, so raise `max_samples` or `sigma`"
    asked = f"radius {radius:g}{', with the `tolerance`,' * bool(goal.tolerance)}"
    raise InputError(
        f"{asked} is out of reach: with {limit:,} samples at σ = {sigma:g} and α = "
        f"{goal.alpha:g}, `{certifier.bound}` certifies at most {ceiling(limit):.3g}; {way_out}"
    )


def require_reachable_by(head: LinearHead, certifier: Certifier, goal: Goal, sigma: float) -> None:
    """Raise unless perfect draws would certify every radius for some class of this head."""
    if not goal.radii:
        return
    require = partial(require_reachable, certifier, goal, sigma=sigma, classes=len(head.labels))
    # One class usually settles it, and finding the easiest compares all pairs.
    if rivals := head.rivals(0):
        with suppress(InputError):
            require(threshold=rivals.highest_threshold)
            return
    if head.easiest_threshold is not None:
        require(threshold=head.easiest_threshold)

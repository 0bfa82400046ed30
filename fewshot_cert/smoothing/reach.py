"""Refusing a radius that no run of draws could certify."""

from bisect import bisect_left
from dataclasses import replace

from fewshot_cert.errors import InputError
from fewshot_cert.smoothing.certifiers import Certifier
from fewshot_cert.smoothing.goal import Goal

_MOST_SAMPLES = 10**9


def require_reachable(
    certifier: Certifier, goal: Goal, *, sigma: float, classes: int, threshold: float
) -> None:
    """Raise unless perfect draws would certify every radius, for a class with this threshold."""

    def ceiling(max_samples: int | None) -> float:
        plan = certifier.plan(replace(goal, max_samples=max_samples))
        return sigma * certifier.ceiling(threshold, classes, plan)

    radius = max(goal.radii, default=0.0)
    if radius == 0 or threshold == -1 or ceiling(goal.max_samples) > radius:
        return
    limit = certifier.plan(goal).max_samples
    enough = 2 * limit
    while enough <= _MOST_SAMPLES and ceiling(enough) <= radius:
        enough *= 2
    if enough > _MOST_SAMPLES:
        way_out = "no practical number of samples reaches it, so lower it or raise `sigma`"
    else:
        needed = bisect_left(range(enough), True, lo=limit, key=lambda n: ceiling(n) > radius)
        way_out = f"it needs at least {needed:,} samples, so raise `max_samples` or `sigma`"
    raise InputError(
        f"radius {radius:g} is out of reach: with {limit:,} samples at σ = {sigma:g} and α = "
        f"{goal.alpha:g}, `{certifier.bound}` certifies at most {ceiling(limit):.3g}; {way_out}"
    )

"""Whether fresh draws contradict a radius, even where no attack can change the label.

A bound works from the distribution of the margins, and the most that this distribution can prove
falls by at most d over a distance d. So a radius R leaves R − d there. A recount takes the most
hopeful distribution that its draws allow, and asks whether even that one falls short.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from fewshot_cert.bounds.intervals import clopper_pearson_lower
from fewshot_cert.smoothing.margins import Draws

# Another bound may know more than that distribution, and so prove more.
RECOUNTED_BOUNDS = ("quantile", "probit", "lipschitz", "median", "cohen")
_STEPS = 200  # of the mean rule's distribution function


def falls_short(draws: Draws, winner: int, rule: str, radius: float, level: float) -> bool:
    """True, wrongly with probability at most `level`, if no bound proves this radius, in σ."""
    count = draws.count
    if (margins := draws.margins(winner, count)) is None:
        return True
    level /= len(margins.thresholds)
    if rule != "mean":
        wins = draws.votes(count)[1][winner] if rule == "vote" else margins.wins().min()
        return bool(clopper_pearson_lower(count - wins, count, level) > ndtr(-radius))
    ranks = np.unique(np.geomspace(1, count, _STEPS).round().astype(np.int64))
    least_below = clopper_pearson_lower(ranks, count, level / len(ranks))
    widths = np.diff(margins.quantiles(ranks), append=1.0)  # no margin exceeds 1
    worst_means = 1 - widths @ ndtr(ndtri(least_below) + radius)
    return bool((worst_means < margins.thresholds).any())

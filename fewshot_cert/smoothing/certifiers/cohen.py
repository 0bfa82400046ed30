"""The plurality vote of Cohen, Rosenfeld and Kolter (2019), as a baseline."""

import numpy as np

from fewshot_cert.bounds.intervals import clopper_pearson_lower, hoped_probability
from fewshot_cert.bounds.radii import median_radius
from fewshot_cert.bounds.spending import AlphaSpending
from fewshot_cert.errors import InputError
from fewshot_cert.smoothing.certifiers.base import Certifier
from fewshot_cert.smoothing.certifiers.pairwise import WIN_OR_LOSS, win_test
from fewshot_cert.smoothing.margins import Draws, PairwiseMargins
from fewshot_cert.smoothing.stopping import StoppingRule

_CHOOSING_DRAWS = 100


class Cohen(Certifier):
    """Chooses a class on the first draws, and bounds its share of the votes on the later ones."""

    rule, bound = "vote", "cohen"

    def spending(self, stopping: StoppingRule) -> AlphaSpending:
        spending = super().spending(stopping)
        if stopping.label_only:
            return spending
        limit = stopping.max_samples or spending.max_samples + _CHOOSING_DRAWS
        if limit < 2:
            raise InputError("`cohen` chooses and counts on separate draws: raise `max_samples`")
        choosing = min(_CHOOSING_DRAWS, limit // 2)
        looks = tuple(sorted({min(choosing + size, limit) for size in spending.looks}))
        # One bound gives both the label and the radius, so it gets the whole of α.
        return AlphaSpending(
            reads=looks, win_level=0.0, looks=looks, radius_level=stopping.alpha, set_aside=choosing
        )

    def winner(self, draws: Draws, spending: AlphaSpending) -> int | None:
        if spending.looks:
            chosen = _most_voted(draws, spending.set_aside)
            return chosen if self.radius(draws, chosen, spending) > 0 else None
        leader = _most_voted(draws, draws.count)
        # A draw that is too close to call counts for the rivals only. The test bets on +1 or −1
        # as the leader or the rival wins, so the rival with the most is the hardest.
        outright, possible = draws.votes(draws.count)
        counts = np.array([outright[leader], np.delete(possible, leader).max()])
        passed = win_test(spending, len(possible)).passes(WIN_OR_LOSS, 0.0, repeats=counts)
        return leader if passed else None

    def is_clear(self, margins: PairwiseMargins, rounding: float) -> bool:
        return bool((2 * margins.wins(by=rounding) > margins.wins()).all())

    def radius(self, draws: Draws, winner: int, spending: AlphaSpending) -> float:
        first, last = spending.set_aside, spending.latest_look(draws.count)
        votes = draws.votes(last)[0][winner] - draws.votes(first)[0][winner]
        return median_radius(clopper_pearson_lower(votes, last - first, spending.look_level)).item()

    def hoped_radius(self, draws: Draws, spending: AlphaSpending) -> float:
        first = spending.set_aside
        votes = draws.votes(draws.count)[0][_most_voted(draws, first)]
        share = hoped_probability(
            votes, draws.count, final_n=spending.max_samples - first, level=spending.look_level
        )
        return median_radius(share).item()

    def ceiling(self, threshold: float, classes: int, spending: AlphaSpending) -> float:
        n = spending.max_samples - spending.set_aside
        return median_radius(clopper_pearson_lower(n, n, spending.look_level)).item()


def _most_voted(draws: Draws, count: int) -> int:
    """Scores break ties, so that the order of the classes doesn't matter."""
    keys = (draws.mean_scores(count), draws.votes(count)[0])
    return int(np.lexsort(keys)[-1])

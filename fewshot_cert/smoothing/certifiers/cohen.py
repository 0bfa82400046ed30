"""The plurality vote of Cohen, Rosenfeld and Kolter (2019), as a baseline."""

import numpy as np

from fewshot_cert.bounds.budget import Plan
from fewshot_cert.bounds.forecast import hoped_probability
from fewshot_cert.bounds.intervals import clopper_pearson_lower
from fewshot_cert.bounds.radii import median_radius
from fewshot_cert.errors import InputError
from fewshot_cert.smoothing.certifiers.base import Certifier
from fewshot_cert.smoothing.certifiers.pairwise import WIN_OR_LOSS, win_test
from fewshot_cert.smoothing.contest import Contest
from fewshot_cert.smoothing.goal import Goal
from fewshot_cert.smoothing.margins import Draws

_CHOOSING_DRAWS = 100


class Cohen(Certifier):
    """Chooses a class on the first draws, and bounds its share of the votes on the later ones."""

    rule, bound = "vote", "cohen"

    def plan(self, goal: Goal) -> Plan:
        plan = super().plan(goal)
        if goal.label_only:
            return plan
        limit = goal.max_samples or plan.max_samples + _CHOOSING_DRAWS
        if limit < 2:
            raise InputError("`cohen` chooses and counts on separate draws: raise `max_samples`")
        choosing = min(_CHOOSING_DRAWS, limit // 2)
        looks = tuple(sorted({min(choosing + size, limit) for size in plan.looks}))
        # One bound gives both the label and the radius, so it gets the whole of α.
        return Plan(
            reads=looks, win_level=0.0, looks=looks, radius_level=goal.alpha, set_aside=choosing
        )

    def winner(self, draws: Draws, plan: Plan) -> int | None:
        if plan.looks:
            chosen = _most_voted(draws, plan.set_aside)
            return chosen if self.radius(draws, chosen, plan) > 0 else None
        leader = _most_voted(draws, draws.count)
        # A draw that is too close to call counts for the rivals only. The test bets on +1 or −1
        # as the leader or the rival wins, so the rival with the most is the hardest.
        outright, possible = draws.votes(draws.count)
        counts = np.array([outright[leader], np.delete(possible, leader).max()])
        passed = win_test(plan, len(possible)).passes(WIN_OR_LOSS, 0.0, repeats=counts)
        return leader if passed else None

    def is_clear(self, contest: Contest, rounding: float) -> bool:
        return bool((2 * contest.wins(by=rounding) > contest.wins()).all())

    def radius(self, draws: Draws, winner: int, plan: Plan) -> float:
        first, last = plan.set_aside, plan.latest_look(draws.count)
        votes = draws.votes(last)[0][winner] - draws.votes(first)[0][winner]
        return median_radius(clopper_pearson_lower(votes, last - first, plan.look_level)).item()

    def hoped_radius(self, draws: Draws, plan: Plan) -> float:
        first = plan.set_aside
        votes = draws.votes(draws.count)[0][_most_voted(draws, first)]
        share = hoped_probability(
            votes, draws.count, final_n=plan.max_samples - first, level=plan.look_level
        )
        return median_radius(share).item()

    def ceiling(self, threshold: float, classes: int, plan: Plan) -> float:
        n = plan.max_samples - plan.set_aside
        return median_radius(clopper_pearson_lower(n, n, plan.look_level)).item()


def _most_voted(draws: Draws, count: int) -> int:
    """Scores break ties, so that the order of the classes doesn't matter."""
    keys = (draws.mean_scores(count), draws.votes(count)[0])
    return int(np.lexsort(keys)[-1])

"""The median rule: a class wins if P(Z > t) > ½ against every rival."""

import numpy as np

from fewshot_cert.bounds import Array
from fewshot_cert.bounds.betting import WinTest
from fewshot_cert.bounds.budget import Plan
from fewshot_cert.bounds.forecast import hoped_probability
from fewshot_cert.bounds.intervals import clopper_pearson_lower
from fewshot_cert.bounds.radii import median_radius
from fewshot_cert.smoothing.certifiers.nearest import Weakest
from fewshot_cert.smoothing.certifiers.pairwise import WIN_OR_LOSS, PairwiseCertifier, win_test
from fewshot_cert.smoothing.contest import Contest, Indices


class Median(PairwiseCertifier):
    """Every statistic here rises with the number of wins, so the rival with the fewest decides."""

    rule = bound = "median"

    def leads(self, contest: Contest) -> Array:
        return 2 * contest.wins() / contest.count - 1

    def is_clear(self, contest: Contest, rounding: float) -> bool:
        return bool((2 * contest.wins(by=rounding) > contest.count).all())

    def passes(self, contest: Contest, test: WinTest) -> bool:
        return test.passes(WIN_OR_LOSS, 0.0, repeats=_counts(contest.wins().min(), contest.count))

    def passes_once(self, contest: Contest, test: WinTest) -> bool:
        """The exact binomial test, which needn't pay for being read again."""
        return _look(contest.wins().min(), contest.count, test.level) > 0

    def look(self, contest: Contest, level: float, among: Indices) -> Weakest:
        wins = contest.wins()[among]
        return int(wins.argmin()), _look(wins.min(), contest.count, level)

    def tested(self, contest: Contest, test: WinTest, rival: int, known: float) -> float:
        return max(known, _tested(contest.wins()[rival], contest.count, test))

    def tested_floors(self, contest: Contest, test: WinTest) -> Array:
        means = test.sure_mean(contest.count, self.leads(contest), mean_square=np.ones(1))
        return median_radius((1 + means) / 2)

    def hoped_look(self, contest: Contest, plan: Plan) -> float:
        share = hoped_probability(
            contest.wins().min(), contest.count, final_n=plan.max_samples, level=plan.look_level
        )
        return median_radius(share).item()

    def ceiling(self, threshold: float, classes: int, plan: Plan) -> float:
        n = plan.max_samples
        return max(_look(n, n, plan.look_level), _tested(n, n, win_test(plan, classes)))


def _look(wins: int, n: int, level: float) -> float:
    return median_radius(clopper_pearson_lower(wins, n, level)).item()


def _tested(wins: int, n: int, test: WinTest) -> float:
    mean = test.lower_mean(WIN_OR_LOSS, 0.0, repeats=_counts(wins, n))
    return median_radius(np.array((1 + mean) / 2)).item()


def _counts(wins: int, n: int) -> Array:
    return np.array([wins, n - wins], dtype=np.float64)

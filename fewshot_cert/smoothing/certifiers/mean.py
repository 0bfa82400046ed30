"""Bounds for the mean rule: a class wins if E Z > t against every rival."""

import math
from abc import abstractmethod

import numpy as np

from fewshot_cert.bounds import Array
from fewshot_cert.bounds.betting import WinTest
from fewshot_cert.bounds.budget import Plan
from fewshot_cert.bounds.forecast import hoped_mean, hoped_probability
from fewshot_cert.bounds.intervals import hoeffding_width, survival_band
from fewshot_cert.bounds.radii import lipschitz_radius, probit_radius, quantile_radius
from fewshot_cert.smoothing.certifiers.nearest import Weakest, least_of_larger, weakest
from fewshot_cert.smoothing.certifiers.pairwise import PairwiseCertifier, win_test
from fewshot_cert.smoothing.contest import Contest, Indices

_TESTED_AT_ONCE = 2**14  # margins


class _MeanRule(PairwiseCertifier):
    """The win test bets on Z itself."""

    def radius_from_mean(self, mean: Array, thresholds: Array) -> Array:
        """The radii that follow from lower bounds on E Z."""
        return probit_radius(mean, thresholds)

    @abstractmethod
    def perfect_look(self, n: int, level: float, thresholds: Array) -> Array:
        """What a look gives when all n margins are 1."""

    def leads(self, contest: Contest) -> Array:
        return contest.rough_means() - contest.thresholds

    def passes(self, contest: Contest, test: WinTest) -> bool:
        def beats(among: Indices) -> bool:
            return test.passes(contest.margins(among), contest.thresholds[among, None])

        # While the label is in doubt the closest rival nearly always fails, and spares the rest.
        closest_first = np.argsort(self.leads(contest))
        if not beats(closest_first[:1]):
            return False
        sure = test.sure_mean(contest.count, *contest.moments()) >= contest.thresholds
        rest = closest_first[1:][~sure[closest_first[1:]]]
        step = math.ceil(_TESTED_AT_ONCE / contest.count)
        return all(beats(rest[start : start + step]) for start in range(0, len(rest), step))

    def tested(self, contest: Contest, test: WinTest, rival: int, known: float) -> float:
        (margins,), threshold = contest.margins(np.array([rival])), contest.thresholds[rival]
        if self.radius_from_mean(margins.mean(), threshold) <= known:
            return known  # a lower bound on the mean would give less still
        mean = test.lower_mean(margins, threshold)
        return max(known, self.radius_from_mean(np.array(mean), threshold).item())

    def tested_floors(self, contest: Contest, test: WinTest) -> Array:
        means = test.sure_mean(contest.count, *contest.moments())
        return self.radius_from_mean(means, contest.thresholds)

    def hoped_from_mean(
        self, contest: Contest, plan: Plan, among: Indices | slice = slice(None)
    ) -> Array:
        mean = hoped_mean(contest.margins(among), final_n=plan.max_samples, level=plan.look_level)
        return self.radius_from_mean(mean, contest.thresholds[among])

    def ceiling(self, threshold: float, classes: int, plan: Plan) -> float:
        n, thresholds = plan.max_samples, np.array([threshold])
        mean = win_test(plan, classes).lower_mean(np.ones(1), threshold, repeats=n)
        from_test = self.radius_from_mean(np.array(mean), thresholds)
        return max(self.perfect_look(n, plan.look_level, thresholds).item(), from_test.item())


class Quantile(_MeanRule):
    """From a confidence band on the whole distribution of Z."""

    rule, bound = "mean", "quantile"

    def look(self, contest: Contest, level: float, among: Indices) -> Weakest:
        ranks, survival = survival_band(contest.count, level)
        return quantile_radius(contest.quantiles(ranks)[among], survival, contest.thresholds[among])

    def hoped_look(self, contest: Contest, plan: Plan) -> float:
        n = contest.count
        ranks, _ = survival_band(n, plan.look_level)
        survival = hoped_probability(
            n - ranks + 1, n, final_n=plan.max_samples, level=plan.look_level / len(ranks)
        )
        quantiles, thresholds = contest.quantiles(ranks), contest.thresholds
        return least_of_larger(
            len(thresholds),
            lambda among: quantile_radius(quantiles[among], survival, thresholds[among]),
            # What the win test could give.
            lambda k, known: max(known, self.hoped_from_mean(contest, plan, np.array([k])).item()),
            lambda: self.hoped_from_mean(contest, plan),
        )

    def perfect_look(self, n: int, level: float, thresholds: Array) -> Array:
        _, survival = survival_band(n, level)
        return probit_radius(2 * survival[0] - 1, thresholds)


class Probit(_MeanRule):
    """From a lower bound on E Z alone."""

    rule, bound = "mean", "probit"

    def looks(self, contest: Contest, level: float) -> Array:
        width = hoeffding_width(contest.count, level, span=2)
        return self.radius_from_mean(contest.means() - width, contest.thresholds)

    def look(self, contest: Contest, level: float, among: Indices) -> Weakest:
        return weakest(self.looks(contest, level)[among])

    def hoped_look(self, contest: Contest, plan: Plan) -> float:
        return self.hoped_from_mean(contest, plan).min()

    def perfect_look(self, n: int, level: float, thresholds: Array) -> Array:
        return self.radius_from_mean(np.ones(1) - hoeffding_width(n, level, span=2), thresholds)


class Lipschitz(Probit):
    """From a lower bound on E Z and the Lipschitz constant of the smoothed embedding."""

    bound = "lipschitz"

    def radius_from_mean(self, mean: Array, thresholds: Array) -> Array:
        return lipschitz_radius(mean, thresholds)

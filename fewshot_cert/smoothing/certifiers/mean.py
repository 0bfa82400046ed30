"""Bounds for the mean rule: a class wins if E Z > t against every rival."""

import math
from abc import abstractmethod
from functools import partial

import numpy as np

from fewshot_cert.bounds import Array
from fewshot_cert.bounds.betting import WinTest
from fewshot_cert.bounds.intervals import (
    hoeffding_width,
    hoped_mean,
    hoped_probability,
    survival_band,
)
from fewshot_cert.bounds.radii import lipschitz_radius, probit_radius, quantile_radius
from fewshot_cert.bounds.spending import AlphaSpending
from fewshot_cert.smoothing.certifiers.pairwise import (
    PairwiseCertifier,
    Weakest,
    least_of_larger,
    weakest,
    win_test,
)
from fewshot_cert.smoothing.fitted import Indices
from fewshot_cert.smoothing.margins import PairwiseMargins

_TESTED_AT_ONCE = 2**14  # margins


class _MeanRule(PairwiseCertifier):
    """The win test bets on Z itself."""

    radius_from_mean = staticmethod(probit_radius)  # from lower bounds on E Z

    @abstractmethod
    def perfect_look(self, n: int, level: float, thresholds: Array) -> Array:
        """What a look gives when all n margins are 1."""

    def leads(self, margins: PairwiseMargins) -> Array:
        return margins.rough_means() - margins.thresholds

    def passes(self, margins: PairwiseMargins, test: WinTest) -> bool:
        def beats(among: Indices) -> bool:
            return test.passes(margins.values(among), margins.thresholds[among, None])

        # While the label is in doubt the closest rival nearly always fails, and spares the rest.
        closest_first = np.argsort(self.leads(margins))
        if not beats(closest_first[:1]):
            return False
        sure = test.sure_mean(margins.count, *margins.moments()) >= margins.thresholds
        rest = closest_first[1:][~sure[closest_first[1:]]]
        step = math.ceil(_TESTED_AT_ONCE / margins.count)
        return all(beats(rest[start : start + step]) for start in range(0, len(rest), step))

    def tested(self, margins: PairwiseMargins, test: WinTest, rival: int, known: float) -> float:
        (values,), threshold = margins.values(np.array([rival])), margins.thresholds[rival]
        if self.radius_from_mean(values.mean(), threshold) <= known:
            return known  # a lower bound on the mean would give less still
        mean = test.lower_mean(values, threshold)
        return max(known, self.radius_from_mean(np.array(mean), threshold).item())

    def tested_floors(self, margins: PairwiseMargins, test: WinTest) -> Array:
        means = test.sure_mean(margins.count, *margins.moments())
        return self.radius_from_mean(means, margins.thresholds)

    def hoped_from_mean(
        self,
        margins: PairwiseMargins,
        spending: AlphaSpending,
        among: Indices | slice = slice(None),
    ) -> Array:
        mean = hoped_mean(
            margins.values(among), final_n=spending.max_samples, level=spending.look_level
        )
        return self.radius_from_mean(mean, margins.thresholds[among])

    def ceiling(self, threshold: float, classes: int, spending: AlphaSpending) -> float:
        n, thresholds = spending.max_samples, np.array([threshold])
        mean = win_test(spending, classes).lower_mean(np.ones(1), threshold, repeats=n)
        from_test = self.radius_from_mean(np.array(mean), thresholds)
        return max(self.perfect_look(n, spending.look_level, thresholds).item(), from_test.item())


class Quantile(_MeanRule):
    """From a confidence band on the whole distribution of Z."""

    rule, bound = "mean", "quantile"

    def look(self, margins: PairwiseMargins, level: float, among: Indices) -> Weakest:
        ranks, survival = survival_band(margins.count, level)
        return quantile_radius(margins.quantiles(ranks)[among], survival, margins.thresholds[among])

    def hoped_look(self, margins: PairwiseMargins, spending: AlphaSpending) -> float:
        n = margins.count
        ranks, _ = survival_band(n, spending.look_level)
        survival = hoped_probability(
            n - ranks + 1, n, final_n=spending.max_samples, level=spending.look_level / len(ranks)
        )
        quantiles, thresholds = margins.quantiles(ranks), margins.thresholds
        return least_of_larger(
            len(thresholds),
            lambda among: quantile_radius(quantiles[among], survival, thresholds[among]),
            # What the win test could give.
            lambda k, known: max(
                known, self.hoped_from_mean(margins, spending, np.array([k])).item()
            ),
            partial(self.hoped_from_mean, margins, spending),
        )

    def perfect_look(self, n: int, level: float, thresholds: Array) -> Array:
        _, survival = survival_band(n, level)
        return probit_radius(2 * survival[0] - 1, thresholds)


class Probit(_MeanRule):
    """From a lower bound on E Z alone."""

    rule, bound = "mean", "probit"

    def looks(self, margins: PairwiseMargins, level: float) -> Array:
        width = hoeffding_width(margins.count, level, span=2)
        return self.radius_from_mean(margins.means() - width, margins.thresholds)

    def look(self, margins: PairwiseMargins, level: float, among: Indices) -> Weakest:
        return weakest(self.looks(margins, level)[among])

    def hoped_look(self, margins: PairwiseMargins, spending: AlphaSpending) -> float:
        return self.hoped_from_mean(margins, spending).min()

    def perfect_look(self, n: int, level: float, thresholds: Array) -> Array:
        return self.radius_from_mean(np.ones(1) - hoeffding_width(n, level, span=2), thresholds)


class Lipschitz(Probit):
    """From a lower bound on E Z and the Lipschitz constant of the smoothed embedding."""

    bound = "lipschitz"
    radius_from_mean = staticmethod(lipschitz_radius)

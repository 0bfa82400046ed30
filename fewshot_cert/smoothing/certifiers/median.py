"""The median rule: a class wins if P(Z > t) > ½ against every rival."""

import numpy as np

from fewshot_cert.bounds import Array
from fewshot_cert.bounds.betting import WinTest
from fewshot_cert.bounds.intervals import clopper_pearson_lower, hoped_probability
from fewshot_cert.bounds.radii import median_radius
from fewshot_cert.bounds.spending import AlphaSpending
from fewshot_cert.smoothing.certifiers.pairwise import (
    WIN_OR_LOSS,
    PairwiseCertifier,
    Weakest,
    win_test,
)
from fewshot_cert.smoothing.fitted import Indices
from fewshot_cert.smoothing.margins import PairwiseMargins


class Median(PairwiseCertifier):
    """Every statistic here rises with the number of wins, so the rival with the fewest decides."""

    rule = bound = "median"

    def leads(self, margins: PairwiseMargins) -> Array:
        return 2 * margins.wins() / margins.count - 1

    def is_clear(self, margins: PairwiseMargins, rounding: float) -> bool:
        return bool((2 * margins.wins(by=rounding) > margins.count).all())

    def passes(self, margins: PairwiseMargins, test: WinTest) -> bool:
        return test.passes(WIN_OR_LOSS, 0.0, repeats=_counts(margins.wins().min(), margins.count))

    def passes_once(self, margins: PairwiseMargins, test: WinTest) -> bool:
        """The exact binomial test, which needn't pay for being read again."""
        return _look(margins.wins().min(), margins.count, test.level) > 0

    def look(self, margins: PairwiseMargins, level: float, among: Indices) -> Weakest:
        wins = margins.wins()[among]
        return int(wins.argmin()), _look(wins.min(), margins.count, level)

    def tested(self, margins: PairwiseMargins, test: WinTest, rival: int, known: float) -> float:
        return max(known, _tested(margins.wins()[rival], margins.count, test))

    def tested_floors(self, margins: PairwiseMargins, test: WinTest) -> Array:
        means = test.sure_mean(margins.count, self.leads(margins), mean_square=np.ones(1))
        return median_radius((1 + means) / 2)

    def hoped_look(self, margins: PairwiseMargins, spending: AlphaSpending) -> float:
        share = hoped_probability(
            margins.wins().min(),
            margins.count,
            final_n=spending.max_samples,
            level=spending.look_level,
        )
        return median_radius(share).item()

    def ceiling(self, threshold: float, classes: int, spending: AlphaSpending) -> float:
        n = spending.max_samples
        return max(_look(n, n, spending.look_level), _tested(n, n, win_test(spending, classes)))


def _look(wins: int, n: int, level: float) -> float:
    return median_radius(clopper_pearson_lower(wins, n, level)).item()


def _tested(wins: int, n: int, test: WinTest) -> float:
    mean = test.lower_mean(WIN_OR_LOSS, 0.0, repeats=_counts(wins, n))
    return median_radius(np.array((1 + mean) / 2)).item()


def _counts(wins: int, n: int) -> Array:
    return np.array([wins, n - wins], dtype=np.float64)

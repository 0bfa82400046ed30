"""The median rule: a class wins if P(Z > t) > ½ against every rival."""

import numpy as np

from fewshot_cert.bounds import Array
from fewshot_cert.bounds.budget import Plan
from fewshot_cert.bounds.forecast import hoped_probability
from fewshot_cert.bounds.intervals import clopper_pearson_lower
from fewshot_cert.bounds.radii import median_radius
from fewshot_cert.smoothing.certifiers.pairwise import PairwiseCertifier
from fewshot_cert.smoothing.margins import Margins


class Median(PairwiseCertifier):
    rule = bound = "median"

    def bets(self, margins: Margins) -> Margins:
        # With ±1 against 0, the probit radius of the mean is Φ⁻¹(P(Z > t)).
        return Margins(2.0 * margins.wins() - 1, np.zeros_like(margins.thresholds))

    def look(self, margins: Margins, level: float) -> Array:
        wins = margins.wins()
        return median_radius(clopper_pearson_lower(wins.sum(axis=1), wins.shape[1], level))

    def hoped_look(self, margins: Margins, plan: Plan) -> Array:
        wins = margins.wins()
        return median_radius(
            hoped_probability(
                wins.sum(axis=1), wins.shape[1], final_n=plan.max_samples, level=plan.look_level
            )
        )

    def perfect_look(self, n: int, level: float, thresholds: Array) -> Array:
        return median_radius(clopper_pearson_lower(n, n, level))

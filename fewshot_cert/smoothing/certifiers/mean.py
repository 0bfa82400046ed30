"""Bounds for the mean rule: a class wins if E Z > t against every rival."""

import numpy as np

from fewshot_cert.bounds import Array
from fewshot_cert.bounds.budget import Plan
from fewshot_cert.bounds.forecast import hoped_mean, hoped_probability
from fewshot_cert.bounds.intervals import hoeffding_width, survival_band
from fewshot_cert.bounds.radii import lipschitz_radius, probit_radius, quantile_radius
from fewshot_cert.smoothing.certifiers.pairwise import PairwiseCertifier
from fewshot_cert.smoothing.margins import Margins


class Quantile(PairwiseCertifier):
    """From a confidence band on the whole distribution of Z."""

    rule, bound = "mean", "quantile"

    def look(self, margins: Margins, level: float) -> Array:
        ranks, survival = survival_band(margins.values.shape[1], level)
        return quantile_radius(np.sort(margins.values)[:, ranks - 1], survival, margins.thresholds)

    def hoped_look(self, margins: Margins, plan: Plan) -> Array:
        n = margins.values.shape[1]
        ranks, _ = survival_band(n, plan.look_level)
        survival = hoped_probability(
            n - ranks + 1, n, final_n=plan.max_samples, level=plan.look_level / len(ranks)
        )
        quantiles = np.sort(margins.values)[:, ranks - 1]
        return np.maximum(
            quantile_radius(quantiles, survival, margins.thresholds),
            Probit().hoped_look(margins, plan),  # what the win test could give
        )

    def perfect_look(self, n: int, level: float, thresholds: Array) -> Array:
        _, survival = survival_band(n, level)
        return probit_radius(2 * survival[0] - 1, thresholds)


class Probit(PairwiseCertifier):
    """From a lower bound on E Z alone."""

    rule, bound = "mean", "probit"

    def look(self, margins: Margins, level: float) -> Array:
        width = hoeffding_width(margins.values.shape[1], level, span=2)
        return self.radius_from_mean(margins.values.mean(axis=1) - width, margins.thresholds)

    def hoped_look(self, margins: Margins, plan: Plan) -> Array:
        mean = hoped_mean(margins.values, final_n=plan.max_samples, level=plan.look_level)
        return self.radius_from_mean(mean, margins.thresholds)

    def perfect_look(self, n: int, level: float, thresholds: Array) -> Array:
        return self.radius_from_mean(np.ones(1) - hoeffding_width(n, level, span=2), thresholds)


class Lipschitz(Probit):
    """From a lower bound on E Z and the Lipschitz constant of the smoothed embedding."""

    bound = "lipschitz"

    def radius_from_mean(self, mean: Array, thresholds: Array) -> Array:
        return lipschitz_radius(mean, thresholds)

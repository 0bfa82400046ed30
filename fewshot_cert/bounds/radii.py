"""Radii, in units of σ, within which a class keeps beating one rival. Z lies in [−1, 1]."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

from fewshot_cert.bounds import Array

_PRECISION = 1e-10


def lipschitz_radius(mean: Array, threshold: Array) -> Array:
    """Radius within which E[Z] > threshold, from E[Z] ≥ mean and the Lipschitz constant of E[Z]."""
    return np.maximum(mean - threshold, 0) * np.sqrt(np.pi / 2)


def probit_radius(mean: Array, threshold: Array) -> Array:
    """Radius within which E[Z] > threshold, from E[Z] ≥ mean."""
    return ndtri((1 + np.clip(mean, threshold, 1)) / 2) - ndtri((1 + threshold) / 2)


def median_radius(probability: Array) -> Array:
    """Radius within which an event stays more likely than not, from P(event) ≥ probability."""
    return ndtri(np.maximum(probability, 0.5))


def quantile_radius(quantiles: Array, survival: Array, threshold: Array) -> tuple[int, float]:
    """Radius within which E[Z] > threshold, from P(Z ≥ quantiles[:, j]) ≥ survival[j] for all j.

    `quantiles` has one ascending row for each threshold. Gives the row whose radius is the least,
    and that radius.
    """
    steps, probits = np.diff(quantiles, axis=1, prepend=-1.0), ndtri(survival)

    def leads(radius: float) -> Array:
        """The least that E[Z] − threshold can be at this distance."""
        return steps @ ndtr(probits - radius) - 1 - threshold

    radius = 0.0
    if leads(radius).min() > 0:
        beyond = probit_radius(2 * survival.max() - 1, threshold.max()) + 1
        radius, retreat = brentq(lambda r: leads(r).min(), 0, beyond, xtol=_PRECISION), _PRECISION
        # Whatever the solver did, only a radius that was seen to hold is returned.
        while not leads(radius := max(radius - retreat, 0.0)).min() > 0:
            retreat *= 2
    return int(leads(radius).argmin()), radius

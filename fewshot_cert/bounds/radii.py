"""Radii, in units of σ, within which a class keeps beating one rival. Z lies in [−1, 1]."""

import numpy as np
from scipy.special import ndtr, ndtri

from fewshot_cert.bounds import Array

_HALVINGS = 32


def lipschitz_radius(mean: Array, threshold: Array) -> Array:
    """Radius within which E[Z] > threshold, from E[Z] ≥ mean and the Lipschitz constant of E[Z]."""
    return np.maximum(mean - threshold, 0) * np.sqrt(np.pi / 2)


def probit_radius(mean: Array, threshold: Array) -> Array:
    """Radius within which E[Z] > threshold, from E[Z] ≥ mean."""
    return ndtri((1 + np.clip(mean, threshold, 1)) / 2) - ndtri((1 + threshold) / 2)


def median_radius(probability: Array) -> Array:
    """Radius within which an event stays more likely than not, from P(event) ≥ probability."""
    return ndtri(np.maximum(probability, 0.5))


def quantile_radius(quantiles: Array, survival: Array, threshold: Array) -> Array:
    """Radius within which E[Z] > threshold, from P(Z ≥ quantiles[:, j]) ≥ survival[j] for all j.

    `quantiles` has one ascending row for each threshold.
    """
    steps, probits = np.diff(quantiles, axis=1, prepend=-1.0), ndtri(survival)

    def least_mean(radius: Array) -> Array:
        return -1 + (steps * ndtr(probits - radius[:, None])).sum(axis=1)

    # Bisection that only ever moves to a radius that it has seen to hold.
    radius, step = np.zeros_like(threshold), probit_radius(2 * survival.max() - 1, threshold)
    for _ in range(_HALVINGS):
        step = step / 2
        radius += step * (least_mean(radius + step) > threshold)
    return radius

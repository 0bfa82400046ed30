import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr, ndtri

from fewshot_cert.bounds.radii import (
    lipschitz_radius,
    median_radius,
    probit_radius,
    quantile_radius,
)

inside = st.floats(-0.99, 0.99)


def test_every_radius_is_the_distance_to_a_step():
    distance, zero = 1.3, np.zeros(1)
    probability = ndtr(np.array([distance]))
    assert median_radius(probability) == pytest.approx(distance)
    assert probit_radius(2 * probability - 1, zero) == pytest.approx(distance)
    assert distance - 1e-6 < quantile_radius(np.ones((1, 1)), probability, zero)[1] <= distance


def test_the_quantile_radius_is_nearly_exact_for_a_monotone_margin():
    grid = np.linspace(-7, 7, 5000)  # Z = tanh(u + 0.9)/4 has mean 0 once shifted by 0.9
    _, radius = quantile_radius(np.tanh(grid + 0.9)[None] / 4, ndtr(-grid), np.zeros(1))
    assert 0.895 < radius <= 0.9


def test_the_lipschitz_radius_is_the_probit_radius_near_a_tie():
    assert lipschitz_radius(np.array(1e-3), 0.0) == pytest.approx(ndtri(0.5005), rel=1e-5)


@given(inside, inside)
def test_probit_is_never_below_lipschitz_and_neither_below_zero(mean, threshold):
    assert 0 <= lipschitz_radius(mean, threshold) <= probit_radius(mean, threshold) + 1e-12


def test_a_lost_race_has_no_radius():
    assert median_radius(np.array(0.4)) == 0
    assert quantile_radius(np.array([[-0.5, 0.1]]), np.array([0.99, 0.5]), np.zeros(1)) == (0, 0)


@given(st.integers(0, 10_000))
def test_the_quantile_radius_of_many_rows_is_that_of_the_weakest(seed):
    rng, survival = np.random.default_rng(seed), np.linspace(0.999, 0.05, 6)
    quantiles, thresholds = np.sort(rng.uniform(-0.3, 1, (8, 6))), rng.uniform(-0.9, 0.1, 8)
    each = [quantile_radius(quantiles[[k]], survival, thresholds[[k]])[1] for k in range(8)]
    row, radius = quantile_radius(quantiles, survival, thresholds)
    assert (each[row], radius) == pytest.approx((min(each), min(each)), abs=1e-9)
    least_means = -1 + np.diff(quantiles, prepend=-1) @ ndtr(ndtri(survival) - radius)
    assert radius == 0 or (least_means > thresholds).all()

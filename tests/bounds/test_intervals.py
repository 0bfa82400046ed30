import numpy as np
import pytest
from scipy.stats import binom

from fewshot_cert.bounds.intervals import (
    clopper_pearson_lower,
    clopper_pearson_upper,
    hoeffding_width,
    squared_distance_width,
    survival_band,
)

PROBABILITIES = np.linspace(0.001, 0.999, 200)


def worst_miss(bounds, n, misses):
    """The exact chance of a miss, at the least favourable success probability."""
    masses = binom.pmf(np.arange(n + 1), n, PROBABILITIES[:, None])
    return (masses * misses(bounds, PROBABILITIES[:, None])).sum(axis=1).max()


@pytest.mark.parametrize("n", [1, 30, 500])
@pytest.mark.parametrize("level", [0.1, 0.001])
def test_clopper_pearson_covers(n, level):
    counts = np.arange(n + 1)
    assert worst_miss(clopper_pearson_lower(counts, n, level), n, np.greater) <= level
    assert worst_miss(clopper_pearson_upper(counts, n, level), n, np.less) <= level


def test_no_successes_bound_nothing():
    assert clopper_pearson_lower(0, 10, 0.1) == 0


def test_clopper_pearson_wastes_little():
    assert worst_miss(clopper_pearson_lower(np.arange(501), 500, 0.1), 500, np.greater) > 0.099


@pytest.mark.parametrize("n", [10, 400])
@pytest.mark.parametrize("level", [0.1, 0.001])
def test_hoeffding_covers_values_at_the_ends_of_their_range(n, level):
    lower_means = 2 * np.arange(n + 1) / n - 1 - hoeffding_width(n, level, span=2)
    assert 0 < worst_miss((1 + lower_means) / 2, n, np.greater) <= level


@pytest.mark.parametrize("n", [1, 20, 300])
def test_the_band_covers_uniform_samples_at_all_ranks_at_once(n):
    level, trials = 0.1, 20_000
    ranks, survival = survival_band(n, level)
    samples = np.sort(np.random.default_rng(n).random((trials, n)))
    missed = (1 - samples[:, ranks - 1] < survival).any(axis=1).sum()
    assert level * trials / 4 < missed <= binom.isf(1e-3, trials, level)


def test_the_band_reaches_from_the_lowest_draw_to_near_the_top():
    ranks, _ = survival_band(1000, 1e-3)
    assert (ranks[0], ranks[-1]) == (1, 970)
    assert 20 <= len(ranks) <= 24


@pytest.mark.parametrize("length", [0.0, 0.4, 1.0, 3.0])
def test_paired_products_stay_within_the_span_that_their_interval_assumes(length):
    angles = np.linspace(0, 2 * np.pi, 361)
    offsets = np.stack([np.cos(angles) - length, np.sin(angles)], axis=1)
    assumed = squared_distance_width(1, 0.1, length=length) / hoeffding_width(1, 0.05, span=1)
    assert np.ptp(offsets @ offsets.T) <= assumed + 1e-9


def test_the_interval_on_a_squared_distance_covers():
    pairs, level, trials = 50, 0.1, 5000
    offsets = np.random.default_rng(0).choice([0.0, -2.0], (2, trials, pairs), p=[0.3, 0.7])
    errors = (offsets[0] * offsets[1]).mean(axis=1) - 1.4**2
    assert (abs(errors) > squared_distance_width(pairs, level, length=1)).mean() <= level

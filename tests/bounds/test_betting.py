import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom

from fewshot_cert.bounds.betting import WinTest


@pytest.mark.parametrize(("low", "high", "threshold"), [(-1, 1, 0), (-1, 0.2, 0.1), (-1, 1, -0.8)])
def test_a_tie_passes_rarely_even_when_read_after_every_draw(low, high, threshold):
    """Exact: follows the chance of each count of high draws among the runs not yet passed."""
    test, up = WinTest(0.1, 120), (threshold - low) / (high - low)
    surviving = np.ones(1)
    for n in range(1, 121):
        surviving = np.convolve(surviving, [1 - up, up])
        for highs in range(n, -1, -1):
            if not test.passes(np.repeat([high, low], [highs, n - highs]), threshold):
                break
            surviving[highs] = 0
    assert 0.01 < 1 - surviving.sum() <= 0.1


def test_the_lower_mean_covers_at_the_best_of_many_reads():
    test, trials = WinTest(0.2, 200), 400
    draws = np.random.default_rng(0).choice([-1.0, 1.0], (trials, 200), p=[0.3, 0.7])
    best = [max(test.lower_mean(row[:n], -0.9) for n in (10, 25, 60, 200)) for row in draws]
    assert (np.array(best) > 0.4).sum() <= binom.isf(1e-3, trials, 0.2)
    assert np.median(best) > 0.2


def test_the_lower_mean_is_the_last_threshold_that_passes():
    test, values = WinTest(1e-4, 1000), np.random.default_rng(1).uniform(-0.2, 0.8, 500)
    mean = test.lower_mean(values, 0.0)
    assert test.passes(values, mean)
    assert not test.passes(values, mean + 1e-9)
    assert test.lower_mean(values, 0.5) == 0.5


def test_repeats_stand_for_equal_draws():
    test = WinTest(1e-3, 100)
    assert test.lower_mean(np.ones(1), 0, repeats=100) == pytest.approx(
        test.lower_mean(np.ones(100), 0)
    )


def test_a_larger_sample_limit_can_settle_a_smaller_edge():
    values = np.repeat([1.0, -1.0], [251_900, 248_100])
    assert WinTest(1e-4, len(values)).passes(values, 0)
    assert not WinTest(1e-4, 16_000).passes(values, 0)


@given(st.integers(0, 10_000), st.integers(1, 3000), st.floats(1e-12, 0.5))
@settings(max_examples=300)
def test_the_draws_pass_the_threshold_that_their_moments_promise(seed, n, level):
    rng = np.random.default_rng(seed)
    atoms = np.append(rng.uniform(-1, 1, 3), [-1, 1])
    values = rng.choice(atoms, n, p=rng.dirichlet(np.full(5, 0.3)))
    test = WinTest(level, 16 * n)
    (sure,) = test.sure_mean(n, values.mean(), np.square(values).mean())
    assert sure <= -1 or test.passes(values, sure)


def test_the_moments_promise_nearly_all_that_the_draws_give():
    test, values = WinTest(1e-7, 16_000), np.random.default_rng(1).uniform(-0.2, 0.8, 1000)
    (sure,) = test.sure_mean(1000, values.mean(), np.square(values).mean())
    assert 0 < test.lower_mean(values, 0.0) - sure < 0.02


def test_rows_pass_together_only_if_each_does():
    test, values = WinTest(1e-3, 100), np.full((3, 100), 0.5)
    assert test.passes(values, np.array([[0.0], [0.1], [0.2]]))
    assert not test.passes(values, np.array([[0.0], [0.49], [0.2]]))

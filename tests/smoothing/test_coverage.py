"""Every bound and call against exact truth. benchmarks/coverage.py runs many more trials."""

from functools import cache

import numpy as np
import pytest
from scipy.stats import binom

from tests.exact_truth import CASES, SIGMA, run_trials, truth

ALPHA, TRIALS = 0.1, 150


@cache
def tallies(name):
    return run_trials(CASES[name], trials=TRIALS, alpha=ALPHA)


@pytest.mark.parametrize("name", CASES)
def test_certificates_are_wrong_no_more_often_than_alpha(name):
    allowed = binom.isf(1e-3, TRIALS, ALPHA)
    assert {key: t.wrong for key, t in tallies(name).items() if t.wrong > allowed} == {}


@pytest.mark.parametrize(
    ("bound", "share"),
    [("median", 0.7), ("cohen", 0.7), ("probit", 0.55), ("quantile", 0.35), ("lipschitz", 0.45)],
)
def test_radii_come_close_to_the_truth(bound, share):
    tally = tallies("step")[bound, "n"]
    assert len(tally.radii) == TRIALS
    assert np.median(tally.radii) > share * tally.true_radius


def test_every_bound_and_call_names_an_easy_label():
    assert all(len(tally.radii) > 0.9 * TRIALS for tally in tallies("step").values())


@pytest.mark.parametrize("name", CASES)
def test_a_named_label_has_a_positive_radius(name):
    for (_, call), tally in tallies(name).items():
        assert call == "predict" or all(radius > 0 for radius in tally.radii)


def test_the_truth_matches_what_is_known_by_hand():
    for rule in ("mean", "median", "vote"):
        assert truth(CASES["step"], rule) == (0, pytest.approx(0.8 * SIGMA))
        assert truth(CASES["tie"], rule) == (None, 0)
    assert truth(CASES["unequal lengths"], "mean") == (0, pytest.approx(0.38532 * SIGMA, 1e-4))


@pytest.mark.parametrize("name", ["step", "tie"])
def test_a_single_read_is_wrong_no_more_often_than_alpha(name):
    trials, alpha = 300, 0.1
    tallies = run_trials(CASES[name], trials=trials, alpha=alpha, n=100, max_samples=100)
    assert tallies["median", "n"].wrong <= binom.isf(1e-3, trials, alpha)

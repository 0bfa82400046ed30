import json

import numpy as np
import pytest
import torch
from scipy.special import ndtr

from fewshot_cert import InputError, RandomizedClassifier
from fewshot_cert.evaluation.randomized_risk import (
    RiskOptions,
    randomized_risk,
    risk_rows,
    summarise_risk,
)
from fewshot_cert.evaluation.tasks import Task
from tests.linear_truth import task
from tests.toys import SIGMA

MARGINS = np.array([0.5, 1.5, 2.5])  # in units of σ
OPTIONS = RiskOptions(radii=(SIGMA / 2, 1.5 * SIGMA), judge_samples=4000)
TRUTH = ndtr(np.array([[0.5], [1.5]]) - MARGINS).mean(axis=1)


@pytest.fixture(scope="module")
def rows():
    """Of a classifier that says which of two pixels is brighter."""
    pixels = 0.5 + torch.tensor(np.outer(MARGINS, [1, -1]) * SIGMA / 2**0.5)
    classifier = RandomizedClassifier(torch.nn.Flatten(), SIGMA)
    queries = Task(classifier, pixels.reshape(3, 1, 1, 2), [0] * 3)
    return json.loads(json.dumps(list(risk_rows(queries, OPTIONS, n=4000, seed=0))))


def test_pgd_reaches_the_true_adversarial_risk_and_every_bound_is_above_it(rows):
    report = summarise_risk(rows, OPTIONS, alpha=0.01)
    assert json.loads(json.dumps(report, allow_nan=False)) == report
    assert report["risk"]["low"] < ndtr(-MARGINS).mean() < report["risk"]["high"]
    assert [each["value"] for each in report["attacked_risk"]] == pytest.approx(TRUTH, abs=0.015)
    bounds = report["at_radii"]["bounds"]
    assert (np.array(list(bounds.values())) > TRUTH).all()
    assert bounds["gaussian_per_query"] == pytest.approx(TRUTH, abs=0.05)
    assert report["at_radii"]["mode_preserved"]["gaussian"] == pytest.approx([2 / 3, 1 / 3])
    assert report["generalisation"]["balls"] == [3, 2]
    assert report["generalisation"]["gap"]["vacuous"] == [True, True]


def test_the_bounds_cover_the_truth_from_few_draws(rows):
    rng, n, misses = np.random.default_rng(0), 30, 0
    for errors in rng.binomial(n, ndtr(-MARGINS), size=(60, 3)).tolist():
        drawn = [
            row | {"n": n, "counts": [n - wrong, wrong], "errors": wrong}
            for row, wrong in zip(rows, errors, strict=True)
        ]
        bounds = summarise_risk(drawn, OPTIONS, alpha=0.1)["at_radii"]["bounds"]
        misses += (np.array(list(bounds.values())) < TRUTH).any()
    assert misses <= 0.1 * 60


def test_the_generalisation_bound_says_something_about_many_close_inputs(rows):
    many = [rows[2] | {"query": i, "cover_centre": [i == 0] * 2} for i in range(2000)]
    found = summarise_risk(many, OPTIONS, alpha=0.1)["generalisation"]
    assert found["gap"]["vacuous"] == [False, True]
    gaps = np.subtract(found["adversarial_gap"]["values"], found["gap"]["values"])
    assert gaps == pytest.approx(2 * ndtr([0.25, 0.75]) - 1)


def test_bad_input_is_refused(rows):
    with pytest.raises(InputError, match="differ in `sigma`"):
        summarise_risk([rows[0], rows[1] | {"sigma": 1}], OPTIONS, alpha=0.1)
    with pytest.raises(InputError, match="`alpha`"):
        randomized_risk([task([0.2])], alpha=0)
    with pytest.raises(InputError, match="`judge_samples`"):
        RiskOptions(judge_samples=0)

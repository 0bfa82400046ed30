import numpy as np
import pytest

from fewshot_cert.evaluation.estimates import mean_estimate, share_estimate
from fewshot_cert.evaluation.metrics import certificate_metrics, outcomes
from fewshot_cert.evaluation.results import results
from tests.toys import record

RECORDS = [
    record(0, "a", 0.5),
    record(0, "b", 0.9),
    record(1, None, 0, samples=500),
    record(1, "a", 0.1),
]


def test_wrong_labels_and_abstentions_are_failures_and_the_radius_must_be_exceeded():
    (result,) = results(RECORDS, [0, 0.1, 0.5])
    assert [estimate.value for estimate in result.certified_accuracy] == [0.5, 0.25, 0]
    assert result.mean_radius.value == pytest.approx(0.15)
    assert (result.abstention_rate.value, result.samples.value, result.queries) == (0.25, 200, 4)


def test_metrics_weigh_queries_alike_across_updates():
    metrics = certificate_metrics([0])
    metrics.update(**outcomes(RECORDS[:1]))
    metrics.update(**outcomes(RECORDS[1:]))
    assert metrics.compute()["certified_accuracy"] == 0.5


@pytest.mark.parametrize(("a", "b"), [(1, 1), (0.1, 2), (30, 20)])
def test_intervals_cover_when_episodes_differ(a, b):
    rng, truth = np.random.default_rng(0), a / (a + b)
    runs = rng.binomial(5, rng.beta(a, b, (1000, 100))) / 5
    shares = [share_estimate(run, queries=500) for run in runs]
    means = [mean_estimate(run) for run in runs]
    assert 0.935 < np.mean([e.low <= truth <= e.high for e in shares]) < 0.985
    assert np.mean([e.low <= truth <= e.high for e in means]) > 0.9


def test_intervals_stay_honest_with_little_to_go_on():
    assert share_estimate(np.zeros(20), queries=100).high > 0.03
    assert share_estimate(np.array([0.6]), queries=5).low < 0.01
    assert mean_estimate(np.array([0.6])).low is None

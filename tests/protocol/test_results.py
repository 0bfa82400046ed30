import numpy as np
import pytest

from fewshot_cert.protocol.intervals import Clusters
from fewshot_cert.protocol.metrics import CertifiedAccuracy, Outcome, by_bound, results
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
    metric = CertifiedAccuracy(0)
    for part in (RECORDS[:1], RECORDS[1:]):
        metric.update(*by_bound(map(Outcome.of, part)))
    assert metric.compute() == 0.5


def covered(estimates, truth):
    return np.mean([estimate.low <= truth <= estimate.high for estimate in estimates])


@pytest.mark.parametrize(("a", "b"), [(1, 1), (0.1, 2), (30, 20)])
def test_intervals_cover_when_episodes_differ(a, b):
    rng, truth = np.random.default_rng(0), a / (a + b)
    runs = (rng.random((1000, 100, 5)) < rng.beta(a, b, (1000, 100, 1))).reshape(1000, -1)
    clusters = Clusters(np.arange(500) // 5, np.arange(500))
    assert 0.935 < covered(map(clusters.share, runs), truth) < 0.985
    assert covered(map(clusters.mean, runs), truth) > 0.9


def test_intervals_cover_when_many_episodes_share_few_images():
    rng, episodes = np.random.default_rng(0), np.arange(5000) // 5
    images = rng.integers(100, size=5000)
    runs = [
        rng.normal(size=100)[images] + rng.normal(size=1000)[episodes] + rng.normal(size=5000) > 0
        for _ in range(600)
    ]
    clusters, as_if_distinct = Clusters(episodes, images), Clusters(episodes, np.arange(5000))
    assert 0.93 < covered(map(clusters.share, runs), 0.5) < 0.98
    assert 0.93 < covered(map(clusters.mean, runs), 0.5) < 0.98
    assert covered(map(as_if_distinct.share, runs), 0.5) < 0.7


def test_intervals_stay_honest_with_little_to_go_on():
    queries = np.arange(100)
    assert Clusters(queries // 5, queries).share(np.zeros(100)).high > 0.03
    assert Clusters(queries // 5, queries % 10).share(np.zeros(100)).high > 0.3
    one_episode, hits = Clusters(np.zeros(5), np.arange(5)), np.array([1, 1, 1, 0, 0])
    assert one_episode.share(hits).low < 0.01
    assert one_episode.mean(hits).low is None

from collections import Counter

import numpy as np
import pytest

from fewshot_cert.data.episodes import PooledEpisodes, pool_lacks_classes
from fewshot_cert.protocol.metrics import Outcome, Outcomes


def pooled(glyphs, pool, shots=5):
    return PooledEpisodes(glyphs.splits["test"], pool=pool, ways=5, shots=shots, queries=2, seed=1)


@pytest.mark.parametrize("pool", [11, 100])
def test_queries_come_from_a_pool_that_is_spread_evenly_over_the_classes(glyphs, pool):
    episodes = [pooled(glyphs, pool)[number] for number in range(300)]
    queries = {
        (label, image)
        for episode in episodes
        for label, images in zip(episode.labels, episode.query, strict=True)
        for image in images
    }
    sizes = Counter(label for label, _ in queries).values()
    assert len(queries) == pool
    assert max(sizes) - min(sizes) <= 1
    for episode in episodes:
        for label, *rows in zip(episode.labels, episode.query, episode.support, strict=True):
            assert len(set(np.concatenate(rows)) & set(glyphs.splits["test"].classes[label])) == 7


def test_the_queries_do_not_depend_on_the_shots(glyphs):
    one, five = pooled(glyphs, 100, shots=1)[7], pooled(glyphs, 100)[7]
    assert np.array_equal(one.query, five.query)
    assert np.array_equal(one.support, five.support[:, :1])


def test_a_pool_larger_than_the_split_is_the_whole_split(glyphs):
    assert pooled(glyphs, 10**9)[0].query.shape == (5, 2)


@pytest.mark.parametrize(("pool", "queries"), [(25, 5), (60, 5), (60, 2)])
def test_intervals_cover_the_truth_when_the_pool_holds_only_some_classes(glyphs, pool, queries):
    split, rng = glyphs.splits["test"], np.random.default_rng(0)
    easiness = dict(zip(split.classes, rng.beta(1.5, 1, len(split.classes)), strict=True))
    right = {i: rng.random() < easiness[c] for c, images in split.classes.items() for i in images}
    truth = np.mean([np.mean([right[i] for i in images]) for images in split.classes.values()])
    by_class = pool_lacks_classes({"pool": pool, "queries": queries}, len(split.classes))
    covered = 0
    for seed in range(150):
        episodes = PooledEpisodes(split, pool=pool, ways=5, shots=1, queries=queries, seed=seed)
        rows = [
            Outcome("mean", "quantile", number, str(image), c, c if right[image] else None, 1, 1)
            for number, episode in ((number, episodes[number]) for number in range(15))
            for c, images in zip(episode.labels, episode.query, strict=True)
            for image in images
        ]
        outcomes = Outcomes(rows, by_class=by_class)
        estimate = outcomes.clusters.share(outcomes.correct)
        covered += estimate.low <= truth <= estimate.high
    assert covered >= 0.92 * 150

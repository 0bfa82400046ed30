from dataclasses import replace

import pytest

from fewshot_cert import SmoothedClassifier
from fewshot_cert.data.episodes import Episodes
from fewshot_cert.evaluation.protocol import Protocol, certify_episodes
from fewshot_cert.smoothing.certifiers import CERTIFIERS
from fewshot_cert.smoothing.goal import Goal
from fewshot_cert.smoothing.heads import ridge
from fewshot_cert.smoothing.sampler import Sampler
from tests.toys import centred

BOUNDS = (CERTIFIERS["quantile"], CERTIFIERS["median"])
PROTOCOL = Protocol(6, ridge, BOUNDS, Goal(0.01, 50), sigma=0.25, seed=4)


@pytest.fixture
def episodes(glyphs):
    return Episodes(glyphs.splits["val"], ways=4, shots=2, queries=5, seed=4)


def test_records_are_what_the_classifier_gives_on_each_episode(episodes):
    records = certify_episodes(centred(), episodes, PROTOCOL)
    assert len(records) == 6 * 4 * 5 * 2
    episode, split = episodes[5], episodes.split
    for bound in ("quantile", "median"):
        classifier = SmoothedClassifier(centred(), 0.25, head="ridge", bound=bound)
        classifier.enroll(
            split.pixels(episode.support.ravel()), [c for c in episode.labels for _ in range(2)]
        )
        expected = classifier.certify(split.pixels(episode.query.ravel()), n=50, alpha=0.01, seed=4)
        found = [r for r in records if (r.episode, r.certificate.bound) == (5, bound)]
        assert [r.certificate.label for r in found] == [c.label for c in expected]
        assert [r.certificate.radius for r in found] == pytest.approx([c.radius for c in expected])
        assert [r.image for r in found] == [split.image_name(i) for i in episode.query.flat]
        assert [r.label for r in found[::5]] == list(episode.labels)


def test_an_image_is_sampled_once_for_all_its_bounds_and_episodes(episodes, monkeypatch):
    streams, noisy = [], Sampler.noisy
    monkeypatch.setattr(Sampler, "noisy", lambda *a, **k: streams.append(a) or noisy(*a, **k))
    records = certify_episodes(centred(), episodes, PROTOCOL)
    assert len(streams) == len({r.image for r in records}) < len(records) / 2


def test_a_radius_that_no_episode_could_reach_is_refused(episodes):
    with pytest.raises(ValueError, match="out of reach"):
        certify_episodes(centred(), episodes, replace(PROTOCOL, goal=Goal(radii=(0.85,))))

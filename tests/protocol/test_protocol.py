from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from fewshot_cert import SmoothedClassifier, load_encoder
from fewshot_cert.data.episodes import Episodes
from fewshot_cert.protocol.cache import ResultCache
from fewshot_cert.protocol.certification import Sharing, certify_episodes
from fewshot_cert.protocol.protocol import Protocol
from fewshot_cert.smoothing.certifiers import CERTIFIERS
from fewshot_cert.smoothing.heads import prototype, ridge
from fewshot_cert.smoothing.stopping import StoppingRule
from tests.toys import Function, centred

BOUNDS = (CERTIFIERS["quantile"], CERTIFIERS["median"])
PROTOCOL = Protocol(6, ridge, BOUNDS, StoppingRule(alpha=0.01, n=50), sigma=0.25, seed=4)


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


def test_an_image_is_sampled_once_for_all_its_bounds_and_episodes(episodes, streams):
    records = certify_episodes(centred(), episodes, PROTOCOL)
    assert len(streams) == len({r.image for r in records}) < len(records) / 2


def test_a_radius_that_no_episode_could_reach_is_refused(episodes):
    with pytest.raises(ValueError, match="out of reach"):
        certify_episodes(
            centred(), episodes, replace(PROTOCOL, stopping=StoppingRule(radii=(0.85,)))
        )


def test_the_radius_of_a_wrong_label_is_not_pursued_and_the_table_stays_the_same(episodes):
    call = {"radius": [0, 0.1, 0.3], "max_samples": 2000}
    stopping = StoppingRule(radii=tuple(call["radius"]), max_samples=call["max_samples"])
    protocol = replace(PROTOCOL, episodes=1, certifiers=BOUNDS[1:], stopping=stopping)
    records = certify_episodes(centred(), episodes, protocol)
    episode, pixels = episodes[0], episodes.split.pixels
    classifier = SmoothedClassifier(centred(), 0.25, head="ridge", rule="median")
    classifier.enroll(
        pixels(episode.support.ravel()), sorted(2 * list(episode.labels), key=episode.labels.index)
    )
    pursued = classifier.certify(pixels(episode.query.ravel()), seed=4, **call)
    assert [r.certificate.label for r in records] == [c.label for c in pursued]
    saved = {True: 0, False: 0}
    for record, certificate in zip(records, pursued, strict=True):
        saved[record.correct] += certificate.samples - record.certificate.samples
    assert saved[True] == 0 < saved[False]


def jobs(glyphs):
    def episodes(shots):
        return Episodes(glyphs.splits["val"], ways=4, shots=shots, queries=1, seed=4)

    few = replace(PROTOCOL, episodes=2)
    return [
        (episodes(2), few),
        (episodes(1), replace(few, stopping=StoppingRule(alpha=0.1, n=77), head=prototype)),
        (
            episodes(2),
            replace(few, stopping=StoppingRule(alpha=0.001, radii=(0.1,), max_samples=300)),
        ),
        (
            episodes(3),
            replace(few, stopping=StoppingRule(alpha=0.01, n=2100, max_samples=2100), episodes=1),
        ),
    ]


def test_jobs_share_one_pass_and_get_to_the_last_bit_what_they_would_alone(
    glyphs, checkpoint, streams, tmp_path
):
    encoder, each = load_encoder(checkpoint), jobs(glyphs)
    sharing = Sharing(cache=ResultCache(tmp_path), companions=each)
    shared = [certify_episodes(encoder, *job, sharing=sharing) for job in each]
    assert len(streams) == len({record.image for record in shared[0]})
    assert shared == [certify_episodes(encoder, *job) for job in each]


def test_jobs_that_run_at_once_split_the_images(glyphs, streams, tmp_path):
    each = jobs(glyphs)
    sharing = Sharing(cache=ResultCache(tmp_path), companions=each)
    with ThreadPoolExecutor(4) as threads:
        shared = list(threads.map(lambda j: certify_episodes(centred(), *j, sharing=sharing), each))
    assert len(streams) == len({record.image for record in shared[0]})
    assert shared == [certify_episodes(centred(), *job) for job in each]


@pytest.mark.parametrize("change", ["sigma", "seed", "encoder", "clamping", "damage"])
def test_the_journal_never_answers_another_question(glyphs, tmp_path, change):
    (episodes, protocol), encoder = jobs(glyphs)[0], centred()
    sharing = Sharing(cache=ResultCache(tmp_path))
    certify_episodes(encoder, episodes, protocol, sharing=sharing)
    if change == "encoder":  # the same names and weights, and other code
        encoder = Function(lambda images: images.flatten(1) - 0.3)
    elif change == "clamping":  # the same on every clean image
        encoder = Function(lambda images: images.clamp(0, 1).flatten(1) - 0.5)
    elif change == "damage":
        for entry in tmp_path.iterdir():
            entry.write_bytes(entry.read_bytes()[:20])
    else:
        protocol = replace(protocol, **{change: 1})
    found = certify_episodes(encoder, episodes, protocol, sharing=sharing)
    assert found == certify_episodes(encoder, episodes, protocol)

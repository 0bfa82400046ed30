import pytest
import torch
from scipy.special import ndtr

from fewshot_cert import InputError, RandomizedClassifier
from tests.toys import SIGMA, Function, between, corners, enrolled

IMAGE = torch.full((1, 1, 1, 1), 0.6)  # one σ above the threshold


def threshold(**options):
    logits = Function(lambda x: 7 + torch.cat([x.flatten(1) - 0.5, 0.5 - x.flatten(1)], dim=1))
    return RandomizedClassifier(logits, SIGMA, **options)


def test_the_distribution_of_a_threshold_is_normal():
    (found,) = threshold(labels=["bright", "dark"]).distribution(IMAGE, n=5000, seed=0)
    assert found.lower[0] < ndtr(1) < found.upper[0] < found.lower[0] + 0.04
    assert found.probabilities.sum() == 1
    assert found.mode == "bright"
    assert 0.9 * SIGMA < found.mode_radius < SIGMA


def test_each_copy_of_an_image_gets_a_draw_of_its_own():
    classifier, copies = threshold(), torch.full((40, 1, 1, 1), 0.5)
    drawn = classifier.draw(copies, seed=0)
    assert 10 < sum(drawn) < 30
    assert drawn == classifier.draw(copies, seed=0) != classifier.draw(copies)
    assert classifier.draw(copies[:0]) == []


def test_it_follows_the_classes_of_a_smoothed_classifier():
    smoothed = enrolled()
    classifier = RandomizedClassifier(smoothed)
    smoothed.enroll(corners(4)[3:], ["d"])
    assert [found.mode for found in classifier.distribution(corners(4), n=50, seed=0)] == [*"abcd"]
    (tie,) = classifier.distribution(between(0.5), seed=0)
    assert tie.mode_radius == 0


def test_its_robustness_is_in_pixels():
    classifier = threshold()
    assert classifier.total_variation(2 * SIGMA) == pytest.approx(0.682689)
    assert classifier.renyi_divergence(2 * SIGMA, order=3) == pytest.approx(6)
    assert 0.682689 < classifier.total_variation_from_renyi(2 * SIGMA) < 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RandomizedClassifier(torch.nn.Flatten()), "needs `sigma`"),
        (lambda: RandomizedClassifier(enrolled(), 0.5), "its own `sigma`"),
        (lambda: RandomizedClassifier(torch.nn.Flatten(), 0.1).draw(IMAGE), "two classes"),
        (lambda: threshold(labels=["a", "a"]).draw(IMAGE), "2 logits for 1 different"),
        (lambda: threshold().draw(IMAGE + 1), r"lie in \[0, 1\]"),
        (lambda: threshold().distribution(IMAGE, n=0), "`n`"),
        (lambda: threshold().distribution(IMAGE, n=None), "`n`"),
        (lambda: threshold().distribution(IMAGE, alpha=1), "`alpha`"),
        (lambda: threshold().total_variation(-1), "`radius`"),
        (lambda: threshold().renyi_divergence(1, order=0.5), "`order`"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()

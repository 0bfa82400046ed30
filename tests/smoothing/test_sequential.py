import re

import pytest
import torch

from fewshot_cert.smoothing.certifiers import CERTIFIERS
from fewshot_cert.smoothing.sequential import Question
from fewshot_cert.smoothing.stopping import StoppingRule
from tests.toys import answer, between, corners, enrolled


@pytest.mark.parametrize("rule", ["mean", "median"])
class TestStopping:
    def certify(self, rule, share, **call):
        return enrolled(rule=rule).certify(between(share), seed=0, **call)[0]

    def test_an_easy_query_takes_exactly_n(self, rule):
        assert self.certify(rule, 0, n=300).samples == 300

    def test_a_tie_abstains_at_sixteen_times_n(self, rule):
        certificate = self.certify(rule, 0.5, n=50)
        assert (certificate.label, certificate.radius, certificate.samples) == (None, 0.0, 800)

    def test_predict_gives_labels_or_none(self, rule):
        queries = torch.cat([corners(), between(0.5)])
        assert enrolled(rule=rule).predict(queries, seed=0) == ["a", "b", "c", None]

    def test_an_easy_radius_stops_early(self, rule):
        certificate = self.certify(rule, 0, radius=0.05)
        assert certificate.radius > 0.05
        assert certificate.samples <= 128

    def test_a_hopeless_radius_stops_early_with_what_was_proved(self, rule):
        certificate = self.certify(rule, 0.35, radius=0.2)
        assert certificate.label == "a"
        assert 0 < certificate.radius < 0.106  # the distance to the boundary
        assert certificate.samples < 500

    def test_a_hopeless_tie_stops_early(self, rule):
        certificate = self.certify(rule, 0.5, radius=0.2)
        assert certificate.label is None
        assert certificate.samples < 500

    def test_each_radius_of_a_list_is_settled(self, rule):
        small = self.certify(rule, 0.35, radius=0.01)
        several = self.certify(rule, 0.35, radius=[0.2, 0.01, 0.07])
        assert small.radius < 0.07 < several.radius < 0.2
        assert small.samples < several.samples < 16_000

    def test_radius_zero_waits_for_the_label(self, rule):
        assert self.certify(rule, 0.48, radius=[0, 0.2]).label == "a"

    def test_a_tolerance_gives_up_a_close_call_and_keeps_a_clear_one(self, rule):
        radii = [0.02, self.certify(rule, 0.35, n=16_000).radius]
        exact = self.certify(rule, 0.35, radius=radii)
        tolerant = self.certify(rule, 0.35, radius=radii, tolerance=0.02)
        assert 0.02 < tolerant.radius <= exact.radius < 0.106
        assert tolerant.samples < exact.samples / 2

    def test_a_tolerance_gives_up_a_tie_at_radius_zero(self, rule):
        assert self.certify(rule, 0.5, radius=0).samples == 16_000
        tolerant = self.certify(rule, 0.5, radius=0, tolerance=0.02)
        assert tolerant.label is None
        assert 256 <= tolerant.samples < 2000

    def test_sampling_stops_once_another_label_than_the_expected_one_has_won(self, rule):
        plain = self.certify(rule, 0.35, radius=0.08)
        assert self.certify(rule, 0.35, radius=0.08, expected=["a"]) == plain
        other = self.certify(rule, 0.35, radius=0.08, expected=["b"])
        assert other.label == "a"
        assert 0 < other.radius < 0.08 < plain.radius
        assert other.samples < plain.samples / 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"tolerance": 0.01}, "give one too"),
        ({"expected": ["a", "b", "c"]}, "give one too"),
        ({"radius": 0.1, "tolerance": -1}, "`tolerance` should"),
        ({"radius": 0.1, "tolerance": float("nan")}, "`tolerance` should"),
        ({"radius": 0.1, "tolerance": 5}, "with the `tolerance`, is out of reach"),
        ({"radius": 0.1, "expected": ["a"]}, "3 images need as many `expected` labels, got 1"),
        ({"radius": 0.1, "expected": ["a", "b", 2]}, "2, which is not an enrolled class"),
        ({"radius": 0.1, "expected": "abc"}, "must be a list"),
    ],
)
def test_a_senseless_tolerance_or_expectation_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        enrolled().certify(corners(), **call)


@pytest.mark.parametrize("bound", ["quantile", "probit", "median", "cohen"])
def test_a_radius_out_of_reach_says_how_many_samples_it_needs(bound):
    classifier = enrolled(bound=bound)
    with pytest.raises(ValueError, match="out of reach") as refusal:
        classifier.certify(corners(), radius=0.25, max_samples=200)
    needed = int(re.search(r"at least ([\d,]+) samples", str(refusal.value))[1].replace(",", ""))
    assert classifier.certify(corners(1), radius=0.25, max_samples=needed)[0].label == "a"
    with pytest.raises(ValueError, match="out of reach"):
        classifier.certify(corners(1), radius=0.25, max_samples=needed - 1)


@pytest.mark.parametrize("bound", ["lipschitz", "paper"])
def test_no_number_of_samples_takes_the_lipschitz_bound_past_its_cap(bound):
    with pytest.raises(ValueError, match="no practical number of samples"):
        enrolled(bound=bound).certify(corners(), radius=0.13)


def test_questions_that_share_draws_get_the_answers_they_would_get_alone():
    classifier, image = enrolled(), between(0.42)[0]
    questions = [
        Question(classifier.linear_head(), certifier, stopping, certifier.spending(stopping))
        for certifier in CERTIFIERS.values()
        for stopping in (
            StoppingRule(n=150, max_samples=5000),
            StoppingRule(radii=(0.02,), max_samples=5000),
        )
    ]
    together = answer(questions, classifier.sampler, image, seed=1)
    for question, shared in zip(questions, together, strict=True):
        (alone,) = answer([question], classifier.sampler, image, seed=1)
        assert (alone.label, alone.samples) == (shared.label, shared.samples)
        assert alone.radius == pytest.approx(shared.radius)

"""Each certifier on draws whose outcome can be worked out by hand."""

import math

import numpy as np
import pytest
import torch
from scipy.stats import beta, norm

from fewshot_cert import SmoothedClassifier
from fewshot_cert.smoothing.certifiers import CERTIFIERS
from fewshot_cert.smoothing.fitted import LinearHead
from fewshot_cert.smoothing.heads import prototype
from fewshot_cert.smoothing.margins import Draws
from fewshot_cert.smoothing.stopping import StoppingRule
from tests.exact_truth import on_circle
from tests.toys import Function, between, centred, corners, enrolled

IMAGE = torch.full((1, 1, 2, 2), 0.5)


def constant(*vector):
    return Function(lambda images: torch.tensor([vector]).expand(len(images), -1))


def drawn(prototypes, embeddings):
    prototypes = torch.as_tensor(prototypes, dtype=torch.float64)
    classes = torch.arange(len(prototypes))
    draws = Draws(LinearHead(*prototype(prototypes, classes), classes.tolist()))
    draws.extend(torch.as_tensor(embeddings, dtype=torch.float64))
    return draws


def decide(bound, draws, **stopping):
    certifier = CERTIFIERS[bound]
    spending = certifier.spending(StoppingRule(n=draws.count, max_samples=draws.count, **stopping))
    winner = certifier.winner(draws, spending)
    return winner, None if winner is None else certifier.radius(draws, winner, spending)


@pytest.mark.parametrize("bound", ["lipschitz", "paper"])
def test_the_nearest_boundary_need_not_be_the_runner_ups(bound):
    draws = drawn([[0.3, 0], [0.4, 0], [-0.5, 0]], np.zeros((400_000, 2)))
    winner, radius = decide(bound, draws)
    assert winner == 0
    assert 0.09 < radius / math.sqrt(math.pi / 2) < 0.1


def test_the_median_winner_need_not_have_the_best_mean_or_the_most_votes():
    angles = np.tile([-1.0, -1.0, 0.0, 1.0, 1.0], 400)
    draws = drawn(on_circle(np.array([-1.0, 0.0, 1.0])), on_circle(angles))
    assert decide("median", draws)[0] == 1
    assert decide("cohen", draws)[0] is None
    draws = drawn([[1.0, 0], [-1.0, 0]], on_circle(np.tile([1.5, 1.5, np.pi], 400)))
    assert (decide("median", draws)[0], decide("quantile", draws)[0]) == (0, 1)


def test_a_cycle_of_majorities_has_no_median_label():
    angles = np.array([0, 2, 4]) * np.pi / 3
    draws = drawn(on_circle(angles), on_circle(np.tile(angles + 0.3, 500)))
    assert decide("median", draws)[0] is None


def test_votes_too_close_to_call_do_not_hand_the_plurality_to_a_third_class():
    angles = np.tile([0.0] * 9 + [np.pi / 2], 100)
    draws = drawn([[0, 1], [1, 0], [0.999, 0]], on_circle(angles))
    assert CERTIFIERS["cohen"].winner(draws, CERTIFIERS["cohen"].spending(StoppingRule())) is None


def test_an_absurdly_small_alpha_still_gives_a_true_radius():
    for seed in range(8):
        (certificate,) = enrolled(rule="median").certify(
            between(0.4), n=8, alpha=1e-200, max_samples=16_000, seed=seed
        )
        assert 0 < certificate.radius < 0.071


def test_cohen_counts_only_draws_that_did_not_choose():
    angles = np.repeat([0, 0, np.pi], [100, 800, 100])
    _, radius = decide("cohen", drawn([[1.0, 0], [-1.0, 0]], on_circle(angles)))
    assert radius == pytest.approx(norm.ppf(beta.ppf(1e-3, 800, 101)))


@pytest.mark.parametrize(
    ("bound", "level", "samples"), [("median", 9e-4, 500), ("cohen", 1e-3, 600)]
)
def test_unanimous_draws_give_the_clopper_pearson_radius(bound, level, samples):
    classifier = SmoothedClassifier.from_prototypes(
        constant(1.0, 0), torch.eye(2), 0.5, bound=bound
    )
    (certificate,) = classifier.certify(IMAGE, n=500)
    assert certificate.radius == pytest.approx(0.5 * norm.ppf(level ** (1 / 500)))
    assert certificate.samples == samples


def test_paper_decides_as_intervals_on_paired_squared_distances_do():
    prototypes, rng = 0.8 * on_circle(np.array([0.0, 1.0, 3.0])), np.random.default_rng(0)
    width = 4.5 * math.sqrt(math.log(2 / (1e-4 / 3)) / (2 * 1000))
    winners = []
    for angle in np.linspace(-0.5, 1.5, 60):
        embeddings = on_circle(angle + 0.4 * rng.standard_normal(2000))
        offsets = embeddings[:, None] - prototypes
        estimates = (offsets[::2] * offsets[1::2]).sum(axis=2).mean(axis=0)
        nearest, second = np.argsort(estimates)[:2]
        winners.append(nearest if estimates[nearest] + width < estimates[second] - width else None)
        assert decide("paper", drawn(prototypes, embeddings))[0] == winners[-1]
    assert set(winners) == {0, 1, None}


def test_paper_grows_by_n_up_to_half_a_million():
    spending = CERTIFIERS["paper"].spending(StoppingRule(n=1000))
    assert spending.reads == tuple(range(1000, 500_001, 1000))


@pytest.mark.parametrize("bound", CERTIFIERS)
class TestDegenerateHeads:
    def certify(self, bound, prototypes, embedding=(1.0, 0)):
        classifier = SmoothedClassifier.from_prototypes(
            constant(*embedding), np.array(prototypes), 0.25, bound=bound
        )
        return classifier.certify(IMAGE, n=1000, max_samples=2000)[0]

    @pytest.mark.parametrize("gap", [0, 1e-9])
    def test_winners_that_coincide_abstain(self, bound, gap):
        certificate = self.certify(bound, [[0.9, 0], [0.9 + gap, 0], [-1, 0]])
        assert (certificate.label, certificate.radius) == (None, 0.0)

    def test_losers_that_coincide_do_not(self, bound):
        assert self.certify(bound, [[-1.0, 0], [1, 0], [-1, 0]]).label == 1

    def test_a_draw_on_the_boundary_counts_for_neither(self, bound):
        assert self.certify(bound, [[1.0, 0], [0, 1]], embedding=(0.3, 0.3)).label is None

    def test_a_rival_that_can_never_win_is_skipped(self, bound):
        alone = self.certify(bound, [[1.0, 0], [-1, 0]])
        certificate = self.certify(bound, [[1.0, 0], [-1, 0], [0, 3.5]])
        assert certificate.label == 0
        assert certificate.radius == pytest.approx(alone.radius, rel=0.01)


def test_prototypes_are_used_as_given_and_not_rescaled():
    classifier = SmoothedClassifier.from_prototypes(
        constant(0.8, 0.6), [[0.1, 0.0], [0.0, 0.7]], 0.25
    )
    assert classifier.predict(IMAGE) == [1]


def test_the_quantile_bound_beats_those_that_use_the_mean_alone():
    def radius(bound):
        wide = Function(lambda x: torch.cat([centred()(x), torch.ones(len(x), 1)], dim=1))
        return enrolled(wide, bound=bound).certify(between(0.2), seed=0)[0].radius

    assert radius("quantile") > 2 * radius("probit") >= 2 * radius("lipschitz") > 0


@pytest.mark.parametrize("head", ["prototype", "matching", "cosine", "ridge"])
def test_every_head_certifies_its_own_supports(head):
    certificates = enrolled(head=head).certify(corners(), n=200, seed=0)
    assert [c.label for c in certificates] == ["a", "b", "c"]
    assert min(c.radius for c in certificates) > 0.05

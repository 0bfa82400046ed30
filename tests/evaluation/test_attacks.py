import pytest
import torch

from fewshot_cert import InputError, RandomizedClassifier, SmoothedClassifier
from fewshot_cert.evaluation.attacks import AttackBudget, Attacker
from fewshot_cert.evaluation.robust_accuracy import ATTACKS
from tests.linear_truth import RULES, distance_to_boundary
from tests.toys import Function, between, centred, corners, enrolled

QUERY = between(0.2)[0]


# The paper's steps add up to just the radius, so it needs quieter gradients to lose none of it.
@pytest.mark.parametrize(("attack", "draws"), [("pgd", 128), ("strong_pgd", AttackBudget().draws)])
@pytest.mark.parametrize("rule", [*RULES, "randomized"])
def test_pgd_crosses_a_linear_boundary_within_5_percent(rule, attack, draws):
    classifier = RandomizedClassifier(enrolled()) if rule == "randomized" else enrolled(rule=rule)
    attacker = Attacker(classifier, QUERY, "a", effort=AttackBudget(draws=draws), seed=0)
    assert distance_to_boundary(getattr(attacker, attack)(1.05 * distance_to_boundary(QUERY))) < 0


def test_a_model_whose_two_logits_are_opposite_is_not_mistaken_for_robust():
    logits = Function(lambda x: (x.flatten(1)[:, :1] - 0.5) * torch.tensor([1, -1]))
    attacker = Attacker(RandomizedClassifier(logits, 0.05), torch.full((1, 2, 3), 0.7), 0, seed=0)
    assert attacker.pgd(0.21).flatten()[0] == pytest.approx(0.49)


def test_a_radius_past_every_image_reaches_the_far_corner():
    assert distance_to_boundary(Attacker(enrolled(), QUERY, "a", seed=0).strong_pgd(1e300)) < -0.7


def test_strong_pgd_tells_apart_rivals_that_differ_by_far_less_than_the_noise():
    classifier = SmoothedClassifier.from_prototypes(centred(), torch.eye(6)[:3], 0.25)
    image = torch.tensor([0.7, 0.6, 0.59, 0.5, 0.5, 0.5]).reshape(1, 2, 3)
    for seed in range(5):
        attacked = Attacker(classifier, image, 0, seed=seed).strong_pgd(1.05 * 0.1 / 2**0.5)
        assert distance_to_boundary(attacked) < 0


def test_strong_pgd_reaches_a_rival_that_is_not_the_runner_up():
    gains = torch.tensor([1.0, 0, 4, 1, 1, 1])  # b leads c, but c gains four times as fast
    encoder = Function(lambda images: (images.flatten(1) - 0.5) * gains + torch.eye(6)[1] * 0.2)
    classifier = SmoothedClassifier.from_prototypes(encoder, torch.eye(6)[:3], 0.001)
    image = torch.tensor([0.9, 0.5, 0.45, 0.5, 0.5, 0.5]).reshape(1, 2, 3)
    attacker = Attacker(classifier, image, 0, effort=AttackBudget(restarts=0), seed=0)
    radius = 1.05 * 0.6 / 17**0.5
    found = torch.stack([attacker.pgd(radius), attacker.strong_pgd(radius)])
    assert classifier.predict(found, seed=0) == [0, 2]


@pytest.mark.parametrize("attack", ATTACKS)
def test_an_attack_spends_its_radius_on_a_saturated_image_and_follows_its_seed(attack):
    image = corners()[0].round().mul(255).byte()
    first, again, other = (
        getattr(
            Attacker(enrolled(), image, "a", effort=AttackBudget(final_steps=2), seed=seed), attack
        )(0.3)
        for seed in (1, 1, 2)
    )
    assert 0 <= first.min() <= first.max() <= 1
    assert 0.27 < torch.dist(first, image / 255) <= 0.3 + 1e-6
    assert torch.equal(first, again)
    assert attack == "fgsm" or not torch.equal(first, other)


def test_fgsm_moves_every_pixel_equally():
    shift = Attacker(enrolled(), QUERY, "a", seed=0).fgsm(0.1) - QUERY
    torch.testing.assert_close(shift.abs(), torch.full_like(shift, 0.1 / 6**0.5))
    assert shift.flatten()[0] < 0 < shift.flatten()[1]


def test_the_attack_never_sees_the_noise_of_a_judge_with_its_seed():
    seen, encoder = [], centred()
    encoder.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].detach()))
    classifier = enrolled(encoder)
    attacker = Attacker(classifier, QUERY, "a", seed=0)
    seen.clear()
    attacker.fgsm(0.1)
    by_attack = torch.cat(seen).flatten(1)
    seen.clear()
    classifier.certify(QUERY[None], n=320, seed=0)
    assert torch.cdist(by_attack, torch.cat(seen).flatten(1), p=1).min() > 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Attacker(enrolled(), QUERY[None], "a"), "one image"),
        (lambda: Attacker(enrolled(), QUERY + 1, "a"), r"lie in \[0, 1\]"),
        (lambda: Attacker(enrolled(), torch.ones(1, 3, 3), "a"), "resize"),
        (lambda: Attacker(enrolled(), QUERY, "z"), "no class 'z'"),
        (lambda: Attacker(enrolled(), QUERY, "a").pgd(-1), "`radius`"),
        (lambda: AttackBudget(draws=1), "`draws`"),
        (lambda: AttackBudget(rivals=0), "`rivals`"),
        (lambda: AttackBudget(restarts=0.5), "`restarts`"),
        (
            lambda: Attacker(enrolled(Function(lambda x: x.detach())), QUERY, "a").pgd(0.1),
            "no finite gradient",
        ),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()

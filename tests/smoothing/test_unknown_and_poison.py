"""UNKNOWN, calibrated thresholds and poisoned supports, against exact truth.

The encoder maps an image to the point at angle x on the unit circle, where x is its one pixel.
"""

from itertools import product

import numpy as np
import pytest
import torch
from scipy.stats import norm

from fewshot_cert import UNKNOWN, Certificate, InputError, SmoothedClassifier
from fewshot_cert.bounds import false_accepts
from fewshot_cert.evaluation.attacks import Attacker
from fewshot_cert.evaluation.audit import AuditOptions, audit
from fewshot_cert.evaluation.tasks import Task
from fewshot_cert.smoothing.certifiers import pairwise
from fewshot_cert.smoothing.margins import Draws
from tests.toys import Function

SIGMA, TURN, ALPHA = 0.02, 3.0, 0.2
SUPPORTS = {"a": [0.14, 0.18, 0.2, 0.22, 0.3], "b": [0.5, 0.56, 0.6, 0.62, 0.64]}
GRID = np.linspace(-0.1, 1.1, 2401)


def on_the_circle(images):
    return torch.cat([(TURN * images).cos(), (TURN * images).sin()], dim=1).flatten(1)


def images(pixels):
    return torch.tensor(pixels, dtype=torch.float32).reshape(-1, 1, 1, 1)


IMPOSTORS = images(np.linspace(0.3, 0.5, 19))


def enrolled(supports=SUPPORTS, **options):
    classifier = SmoothedClassifier(Function(on_the_circle), SIGMA, **options)
    for label, pixels in supports.items():
        classifier.enroll(images(pixels), [label] * len(pixels))
    return classifier


def nearness(pixels, trimmed):
    """Of each point of the grid to a class, worked out afresh."""
    cosines = np.cos(TURN * (GRID[:, None] - np.array(pixels)))
    if trimmed:
        return np.sort(cosines)[:, 1:-1].mean(axis=1)
    return cosines.mean(axis=1) / abs(np.exp(1j * TURN * np.array(pixels)).mean())


def holds(supports, threshold, trimmed):
    """For each outcome, where on the grid the median rule gives it."""
    near = {label: nearness(pixels, trimmed) for label, pixels in supports.items()}
    contests = {a: [near[a] > near[b] for b in near if b != a] for a in near}
    if threshold:
        contests = {a: [*won, near[a] > threshold] for a, won in contests.items()}
        contests[UNKNOWN] = [each < threshold for each in near.values()]
    kernel = norm.pdf(np.arange(-240, 241) * (GRID[1] - GRID[0]), scale=SIGMA)
    return {
        outcome: np.all([np.convolve(won, kernel / kernel.sum(), "same") > 0.5 for won in each], 0)
        for outcome, each in contests.items()
    }


def swaps(poisoned, in_all):
    """Support sets in which images are replaced by ones that lie near or far."""

    def changed(label, count):
        pixels, others = SUPPORTS[label], (-0.6, 0.06, 0.2, 0.4, 0.6, 0.75, 1.4)
        kept = pixels[1:], pixels[:-1], pixels[:2] + pixels[3:]
        return [[*four, new] for four, new in product(kept, others)] if count else [pixels]

    for first, second in [(0, poisoned), (poisoned, 0)] if in_all else [(poisoned, poisoned)]:
        yield from ({"a": a, "b": b} for a, b in product(changed("a", first), changed("b", second)))


@pytest.mark.parametrize(
    ("head", "threshold", "poisoned", "in_all"),
    [
        ("cosine", 0.93, 0, False),
        ("trimmed", 0.9, 0, False),
        ("trimmed", False, 1, False),
        ("trimmed", False, 1, True),
        ("trimmed", 0.9, 1, False),
    ],
)
def test_certificates_cover_the_exact_truth_and_come_close(head, threshold, poisoned, in_all):
    worlds = [holds(each, threshold, head == "trimmed") for each in swaps(poisoned, in_all)]
    everywhere = {o: np.all([world[o] for world in worlds], axis=0) for o in worlds[0]}
    pixels = np.repeat(np.linspace(0.02, 0.9, 45), 4)
    found = enrolled(head=head, reject=threshold).certify(
        images(pixels),
        n=200,
        max_samples=200,
        alpha=ALPHA,
        poisoned=poisoned,
        poisoned_in_all=in_all,
        seed=0,
    )
    named = [(c, pixel) for c, pixel in zip(found, pixels, strict=True) if c.label is not None]
    truths = np.array([abs(GRID[~everywhere[c.label]] - pixel).min() for c, pixel in named])
    radii = np.array([c.radius for c, _ in named])
    close = truths < 2 * SIGMA
    assert {c.label for c, _ in named} == set(everywhere)
    assert (radii > truths + 1e-3)[close].mean() <= ALPHA
    assert (radii - truths).max() < SIGMA / 3
    assert np.median((radii / truths)[close]) > 0.6


def test_each_of_k_plus_one_outcomes_gets_a_share_of_alpha(monkeypatch):
    levels, make = set(), pairwise.WinTest
    monkeypatch.setattr(pairwise, "WinTest", lambda level, n: levels.add(level) or make(level, n))
    assert enrolled(reject=0.93).predict(images([0.2, 0.95]), alpha=0.3) == ["a", UNKNOWN]
    assert list(levels) == pytest.approx([0.1])


@pytest.mark.parametrize("in_all", [False, True])
def test_no_swap_of_supports_goes_below_a_poisoned_margin(in_all):
    torch.manual_seed(0)
    classifier, draws = enrolled(head="trimmed", reject=0.5), on_the_circle(torch.rand(50, 1, 1, 1))

    def margins(head):
        (seen := Draws(head)).extend(draws.double())
        return np.concatenate([seen.margins(index, 50).values() for index in range(3)])

    least = margins(classifier.fitted_head(poisoned=1, poisoned_in_all=in_all))
    for trial in range(40):
        swapped = {label: list(pixels) for label, pixels in SUPPORTS.items()}
        for label in ["ab"[trial % 2]] if in_all else "ab":
            swapped[label][trial % 5] = torch.rand(()).item()
        assert (
            margins(enrolled(swapped, head="trimmed", reject=0.5).fitted_head()) >= least - 1e-7
        ).all()


def test_a_threshold_from_the_supports_is_left_out_of_a_promise_about_them():
    classifier = enrolled(head="trimmed", reject=True)
    (plain,), (poisoned,) = (classifier.certify(images([0.95]), poisoned=t) for t in (0, 1))
    assert (plain.label, poisoned.label, poisoned.threshold) == (UNKNOWN, "b", None)
    assert "of each class, and with no threshold" in str(poisoned)
    assert Certificate.from_dict(plain.to_dict()) == plain
    with pytest.raises(InputError, match="trim=2"):
        classifier.certify(images([0.2]), poisoned=2)
    with pytest.raises(InputError, match="use head=trimmed"):
        enrolled().certify(images([0.2]), poisoned=1)


def test_the_threshold_follows_enrolment_is_saved_and_verifies_one_class(tmp_path):
    classifier = enrolled({"unknown": SUPPORTS["a"]}, reject=True, head="ridge")
    first = classifier.threshold
    assert classifier.predict(images([0.2, 0.6])) == ["unknown", UNKNOWN]
    classifier.save(tmp_path / "saved")
    loaded = SmoothedClassifier.load(tmp_path / "saved", Function(on_the_circle))
    assert loaded.certify(images([0.6]), seed=0) == classifier.certify(images([0.6]), seed=0)
    loaded.enroll(images([0.5, 0.7]), ["b", "b"])
    assert loaded.threshold < first
    assert loaded.predict(images([0.6])) == ["b"]


def test_where_no_outcome_holds_it_soon_gives_up():
    (found,) = enrolled(head="trimmed").certify(images([0.4]), poisoned=1, n=300)
    assert (found.label, found.samples) == (None, 300)


@pytest.mark.parametrize("rule", ["median", "mean"])
def test_false_accepts_under_attack_keep_to_their_rate_unless_the_attack_is_ignored(rule):
    rng, classifier, radius = (
        np.random.default_rng(0),
        enrolled({"a": [0.2]}, rule=rule),
        1.5 * SIGMA,
    )
    rates = {radius: [], 0: []}
    for seed, told in product(range(25), rates):
        impostors = images(rng.uniform(0.3, 0.5, 19))
        found = classifier.calibrate(
            impostors, false_accept=0.12, radius=told, alpha=0.01, seed=seed
        )
        shrinking = 1 if rule == "median" else np.exp(-((TURN * SIGMA) ** 2) / 2)
        reach = 0.2 + np.arccos(min(found.threshold / shrinking, 1)) / TURN + radius
        rates[told].append(np.clip((reach - 0.3) / 0.2, 0, 1))
    assert np.mean(rates[radius]) <= 0.12
    assert rule == "mean" or np.mean(rates[0]) > 0.12


def test_pgd_finds_what_that_test_assumes_and_a_stale_calibration_is_refused(tmp_path):
    classifier = enrolled({"a": [0.2, 0.21]})
    classifier.calibrate(IMPOSTORS, false_accept=0.1, radius=SIGMA)
    attacked = Attacker(classifier, images([0.35])[0], UNKNOWN).strong_pgd(SIGMA)
    assert attacked.item() == pytest.approx(0.35 - SIGMA)
    classifier.save(tmp_path / "saved")
    loaded = SmoothedClassifier.load(tmp_path / "saved", Function(on_the_circle))
    assert loaded.predict(attacked[None]) == [UNKNOWN]
    loaded.enroll(images([0.6]), ["b"])
    with pytest.raises(InputError, match="calibrate again"):
        loaded.predict(images([0.2]))
    with pytest.raises(InputError, match="at least 301 draws"):
        loaded.calibrate(IMPOSTORS, false_accept=0.1, radius=2 * SIGMA, n=300)
    with pytest.raises(InputError, match="different impostors, but there are 1"):
        loaded.calibrate(images([0.4] * 19), false_accept=0.1)
    cropping = SmoothedClassifier.load(tmp_path / "saved", Function(on_the_circle), frame="crop")
    assert loaded.calibration is cropping.calibration is None
    with pytest.raises(InputError, match="calibrate again"):
        cropping.predict(images([0.2]))


@pytest.mark.parametrize("head", ["prototype", "trimmed"])
def test_the_price_of_a_calibration_is_judged_under_noise(head):
    supports, impostors = [0.2, 0.201, 0.202], images(np.linspace(0.21, 0.3, 19))
    classifier = enrolled({"a": supports}, head=head, rule="mean")
    options = {"false_accept": 0.1, "n": 10_000, "seed": 0}
    assert classifier.calibrate(impostors, **options).members_turned_away is None
    found = classifier.calibrate(impostors, supports=images(supports), **options)
    assert "a" not in classifier.predict(images(supports), max_samples=1000, seed=0)
    assert found.members_turned_away > 0.5


def test_one_class_under_poison_needs_a_threshold_of_the_users_own():
    with pytest.raises(InputError, match="give `reject` a number"):
        enrolled({"a": SUPPORTS["a"]}, head="trimmed", reject=True).certify(IMPOSTORS, poisoned=1)


@pytest.mark.parametrize("highest", [false_accepts.highest_median, false_accepts.highest_mean])
def test_the_bound_on_an_impostor_covers_a_shifted_normal(highest):
    draws = 0.1 * np.random.default_rng(0).standard_normal((4000, 100))
    assert (highest(draws, 1.0, 0.1) < 0.1).mean() <= 0.11


@pytest.mark.parametrize(("inflation", "passes"), [(1, True), (4, False)])
@pytest.mark.parametrize("poisoned", [0, 1])
def test_the_audit_attacks_the_query_and_the_supports(poisoned, inflation, passes):
    classifier = enrolled(head="trimmed", reject=0.9)
    queries = images([0.1, 0.11, 0.12, 0.28, 0.29, 0.5, 0.51, 0.66, 0.67, 0.8, 0.81])
    certificates = classifier.certify(queries, poisoned=poisoned, seed=0)
    task = Task(classifier, queries, ["a"] * len(queries), certificates=certificates)
    effort = {"steps": 2, "final_steps": 2, "restarts": 0}
    found = audit(
        [task], AuditOptions(effort=effort, searched_episodes=0, inflation=inflation), seed=0
    )
    assert UNKNOWN in {c.label for c in certificates}
    assert found["passed"] == (found["results"][0]["broken"] == 0) == passes

import json
from dataclasses import replace

import pytest
import torch
from scipy.stats import binom

from fewshot_cert import InputError
from fewshot_cert.evaluation.attacks import AttackBudget, Attacker
from fewshot_cert.evaluation.audit import (
    AuditOptions,
    audit,
    audit_rows,
    explained_breaks,
    summarise_audit,
    unpacked_picture,
)
from fewshot_cert.evaluation.predictor import MonteCarloPredictor
from tests.linear_truth import RULES, distance_to_boundary, task

QUICK = AttackBudget(steps=2, final_steps=1, restarts=0)


@pytest.mark.parametrize("rule", RULES)
def test_the_search_finds_a_linear_boundary_within_5_percent(rule):
    one = task([0.15], rule=rule)
    options = AuditOptions(judge_samples=16_000, bisections=7)
    (row,) = audit_rows(one, options, alpha=0.01, n=500, seed=0)
    truth = distance_to_boundary(one.images[0])
    assert row["radius"] < truth <= row["attack_radius"] < 1.05 * truth
    assert (row["attack_label"], row["broken"]) == ("b", False)
    pictures = {k: torch.tensor(unpacked_picture(v)) / 255 for k, v in row["pictures"].items()}
    distance = torch.dist(pictures["clean"], pictures["attacked"])
    assert distance == pytest.approx(row["attack_radius"], abs=0.01)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("inflation", "broken"), [(1, 0), (4, 5)])
def test_only_inflated_radii_fail_the_audit(rule, inflation, broken):
    options = AuditOptions(effort=QUICK, searched_episodes=0, inflation=inflation)
    found = audit([task([0.3] * 5 + [0.5], rule=rule, episode=9)], options, n=300, seed=0)
    (result,) = found["results"]
    assert (result["queries"], result["certificates"], result["broken"]) == (6, 5, broken)
    assert found["passed"] == (broken == 0) == (not found["examples"])


def test_the_papers_slow_test_does_not_blind_the_judge():
    queries = task([0.3], bound="paper")
    (sound,) = queries.classifier.certify(queries.images, n=20_000, seed=0)
    too_large = replace(sound, radius=1.2 * distance_to_boundary(queries.images[0]))
    options = AuditOptions(effort=QUICK, searched_episodes=0)
    (row,) = audit([replace(queries, certificates=[too_large])], options, seed=0)["rows"]
    assert (row["bound"], row["radius"], row["broken"]) == ("paper", too_large.radius, True)


def test_given_certificates_of_one_image_fail_together_and_so_count_once():
    queries, options = task([0.3] * 4), AuditOptions(effort=QUICK, searched_episodes=0, inflation=4)
    shared = queries.classifier.certify(queries.images[:1], n=300, seed=0) * 4
    (result,) = audit([replace(queries, certificates=shared)], options, seed=0)["results"]
    assert (result["broken"], result["broken_images"], result["passed"]) == (4, 1, True)
    with pytest.raises(InputError, match="another rule"):
        replace(task([0.3] * 4, rule="mean"), certificates=shared)


def test_an_abstention_inside_the_radius_breaks_nothing():
    options = AuditOptions(effort=QUICK, judge_samples=2, searched_episodes=0, inflation=2)
    (result,) = audit([task([0.3])], options, n=100, seed=0)["results"]
    assert (result["broken"], result["abstained_inside"]) == (0, 1)


@pytest.mark.parametrize(("queries", "alpha"), [(1, 1e-4), (200, 1e-3), (500, 0.1)])
def test_the_verdict_allows_for_alpha_and_the_judge_and_no_more(queries, alpha):
    allowed = explained_breaks(queries, alpha, 1e-3)
    chances = binom.sf([allowed, allowed - 1], queries, 1.5 * alpha)
    assert chances[0] <= 1e-3 < chances[1]


def test_rows_from_any_shard_in_any_order_give_one_summary():
    tasks = [task([0.3, 0.3], episode=number) for number in range(2)]
    options = AuditOptions(effort=QUICK, judge_samples=200, bisections=1, examples=2)
    rows = [row for t in tasks[::-1] for row in audit_rows(t, options, alpha=0.01, n=100, seed=3)]
    found = summarise_audit(json.loads(json.dumps(rows, allow_nan=False)), options)
    assert found == audit(tasks, options, alpha=0.01, n=100, seed=3)
    assert [example["episode"] for example in found["examples"]] == [0, 1]
    assert len({row["attack_radius"] for row in rows}) == 4  # copies share no noise


@pytest.mark.parametrize("bad", [{"inflation": 0.5}, {"bisections": -1}, {"judge_samples": 0}])
def test_bad_options_are_refused(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        AuditOptions(**bad)


@pytest.mark.parametrize("rule", RULES)
def test_a_recount_finds_an_inflated_radius_that_no_attack_is_strong_enough_to_break(
    rule, monkeypatch
):
    queries = task([0.3] * 5, rule=rule)
    monkeypatch.setattr(Attacker, "strong_pgd", lambda *_: queries.images[0])
    for inflation, overstated in (1, 0), (3, 5):
        options = AuditOptions(searched_episodes=0, inflation=inflation)
        found = audit([queries], options, n=1000, seed=0)
        (result,) = found["results"]
        assert (result["broken"], result["overstated"]) == (0, overstated)
        assert found["passed"] == (not overstated)


@pytest.mark.parametrize("rule", RULES)
def test_a_recount_refutes_the_true_radius_no_more_often_than_its_level(rule):
    one = task([0.35], rule=rule)
    (image,), truth = one.images, distance_to_boundary(one.images[0])
    judge = MonteCarloPredictor(one.classifier, "a", alpha=0.05, samples=500, seed=0)
    (sound,) = one.classifier.certify(one.images, n=20_000, seed=0)
    radius = truth if rule == "median" else sound.radius  # the median's bound is exact here
    assert sum(judge.refutes(image, radius) for _ in range(100)) <= binom.isf(1e-3, 100, 0.05)
    assert judge.refutes(image, 2 * truth)

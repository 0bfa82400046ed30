import json

import pytest

from fewshot_cert.evaluation.attacks import AttackBudget
from fewshot_cert.evaluation.audit import AuditOptions, audit
from fewshot_cert.evaluation.randomized_risk import RiskOptions, randomized_risk
from fewshot_cert.evaluation.robust_accuracy import AttackOptions, robust_accuracy
from fewshot_cert.reporting.analyses import (
    attack_headlines,
    audit_headlines,
    risk_headlines,
)
from fewshot_cert.reporting.attack_exhibits import attack_comparison, attack_exhibits
from fewshot_cert.reporting.audit_exhibits import audit_exhibits
from fewshot_cert.reporting.risk_exhibits import risk_exhibits
from tests.linear_truth import task

QUICK = AttackBudget(steps=2, final_steps=1, restarts=0)
BAD_MATH = r"$\nonsense{$"


def stored(analysis, options, share=0.2, **settings):
    return json.loads(json.dumps(analysis([task([share])], options, n=100, seed=0, **settings)))


def test_attacks_are_drawn_over_the_certified_curve_alone_and_by_run():
    first = stored(
        robust_accuracy, AttackOptions(radii=[0.1, 0.5], methods=["strong_pgd"], effort=QUICK)
    )
    second = stored(robust_accuracy, AttackOptions(radii=[0.1], methods=["random"]))
    chart, table = attack_exhibits(first)
    certified, attacked = chart.figure.axes[0].lines
    assert (certified.get_ydata()[0], list(attacked.get_ydata())) == (100, [100, 100, 0])
    assert [cell.split()[0] for cell in table.rows[2][1:]] == ["0.0", "100.0"]  # changed
    assert attack_headlines(first)["attacks/median/strong_pgd_accuracy@0.5"] == 0

    chart, table = attack_comparison({BAD_MATH: first, "second": second})
    chart.figure.draw_without_rendering()
    assert len(chart.figure.axes) == 2
    assert [row.count("not run") for row in table.rows] == [1, 1, 1]


def test_a_failed_audit_says_so_and_only_its_examples_show_images():
    summary = stored(audit, AuditOptions(effort=QUICK, bisections=0, inflation=3), alpha=1e-4)
    summary["examples"][0]["label"] = BAD_MATH
    table, radii, examples = audit_exhibits(summary)
    assert table.rows[0] == ["verdict", "FAILED with radii × 3"]
    assert (radii.shows_images, examples.shows_images) == (False, True)
    examples.figure.draw_without_rendering()
    assert sum(len(axes.images) for axes in examples.figure.axes) == 3
    assert audit_headlines(summary)["audit/median/broken"] == 1


def test_an_audit_without_certificates_is_just_a_table():
    (table,) = audit_exhibits(stored(audit, AuditOptions(), share=0.5))
    assert table.rows[1] == ["certificates", "0"]


def test_every_exhibit_of_the_risk_says_that_it_is_another_classifier():
    summary = stored(randomized_risk, RiskOptions(radii=[0.1], effort=QUICK))
    exhibits = risk_exhibits(summary)
    assert all("not the smoothed classifier" in exhibit.note for exhibit in exhibits)
    assert "says nothing" in exhibits[-1].rows[-1][1]
    numbers = risk_headlines(summary)
    assert numbers["randomized/attacked_risk@0.1"] == pytest.approx(0.13, abs=0.07)

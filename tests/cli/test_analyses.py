import json
import shutil

import pytest
import yaml

from fewshot_cert.evaluation.attacks import Attacker
from fewshot_cert.evaluation.audit import AuditOptions
from fewshot_cert.evaluation.randomized_risk import RiskOptions
from fewshot_cert.evaluation.robust_accuracy import AttackOptions
from fewshot_cert.reporting.analyses import analysis_exhibits, audit_lines
from fewshot_cert.reporting.exhibits import Table
from fewshot_cert.reporting.records import read_run
from fewshot_cert.reporting.series import Comparison
from tests.commands import ROOT, run, table
from tests.jobs import TWO_RANKS, finish, start

ALL = ("attacks", "audit", "randomized")
SMALL = ("ways=2", "episodes=2", "n=50", "max_samples=100", "certifier=median", "sigma=0.05")
CHEAP = ("judge_samples=64", "effort.draws=2", "effort.final_steps=2", "effort.restarts=0")
OWN = {
    "attacks": ("radii=[8]", "methods=[random,pgd]"),
    "audit": ("bisections=1", "examples=1"),
    "randomized": ("radii=[0.1]",),
}
INFLATED = ("audit.inflation=1000", "audit.searched_episodes=0", "audit.examples=0")


def quick(*names):
    own = [f"{name}.{setting}" for name in names for setting in (*CHEAP, *OWN[name])]
    return ("logger=csv", f"analysis=[{','.join(names)}]", *own)


def analysed(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


def certify(checkpoint, folder, *arguments):
    run("certify", *arguments, *SMALL, f"checkpoint={checkpoint}", f"output_dir={folder}")


def uploaded_charts(folder):
    pictures = folder.glob("wandb/offline-run-*/files/media/images/charts/*.png")
    return {path.stem.rsplit("_", 2)[0] for path in pictures}


@pytest.fixture(scope="module")
def finished(checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("analyses")
    certify(checkpoint, folder, *quick(*ALL), "logger=wandb")
    return folder


def test_it_is_the_runs_own_certificates_that_are_attacked(finished):
    issued = [(r["image"], float(r["radius"])) for r in table(finished / "certificates.csv")]
    for name in ("attacks", "audit"):
        assert [(row["image"], row["radius"]) for row in analysed(finished, name)["rows"]] == issued
    assert max(radius for _, radius in issued) > 0
    assert analysed(finished, "randomized")["queries"] == len(issued)


def test_the_page_and_its_files_are_rebuilt_from_the_records_alone(finished, tmp_path):
    for record in (*finished.glob("*.json"), finished / "certificates.csv"):
        shutil.copy(record, tmp_path)
    run("report", tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page == (finished / "report.html").read_text(encoding="utf-8")
    assert "The audit passed" in page
    assert "It is not the smoothed classifier" in page
    files = {path.name for path in (tmp_path / "report").iterdir()}
    assert {"robust_accuracy.pdf", "audit_examples.png", "audit.tex"} <= files
    assert {"robust_accuracy_median.csv", "randomized_risk.pdf", "randomized_bounds.md"} <= files
    (tmp_path / "attacks.json").write_text('{"format": 1}')
    with pytest.raises(SystemExit, match=r"attacks\.json is damaged"):
        run("report", tmp_path)


def test_figures_are_logged_but_no_image_of_the_users(finished):
    (logged,) = table(finished / "logs" / "metrics.csv")
    assert float(logged["randomized/risk"]) == analysed(finished, "randomized")["risk"]["value"]
    assert (logged["audit/passed"], logged["attacks/median/pgd_accuracy@8"]) == ("1.0", "0.0")
    assert uploaded_charts(finished) == {"robust_accuracy", "audit_radii", "randomized_risk"}
    assert len(list(finished.glob("wandb/offline-run-*/files/media/table/tables/*"))) == 4


@pytest.mark.slow
def test_a_stopped_run_keeps_its_finished_episodes_and_uploads_images_on_request(
    checkpoint, finished, tmp_path, monkeypatch
):
    made, make, limit = [], Attacker.__init__, 3  # two queries an episode

    def counted(*arguments, **options):
        if len(made) == limit:
            raise KeyboardInterrupt
        made.append(make(*arguments, **options))

    monkeypatch.setattr(Attacker, "__init__", counted)
    arguments = quick("audit")
    with pytest.raises(KeyboardInterrupt):
        certify(checkpoint, tmp_path, *arguments)
    assert not (tmp_path / "summary.json").exists()
    limit = None
    certify(checkpoint, tmp_path, *arguments, "logger=wandb", "logger.images=true")
    assert len(made) == 4 + 1  # only the broken-off episode's first query is done twice
    assert analysed(tmp_path, "audit") == analysed(finished, "audit")
    assert "audit_examples" in uploaded_charts(tmp_path)


def test_a_failed_audit_fails_its_sweep_and_fails_again_once_finished(checkpoint, tmp_path):
    with pytest.raises(SystemExit, match=r"1 of the jobs failed.*The audit FAILED"):
        certify(checkpoint, tmp_path, "-m", *quick("audit"), *INFLATED)
    assert "4 of 4 certificates broken" in (tmp_path / "report.html").read_text(encoding="utf-8")
    with pytest.raises(SystemExit, match="error: The audit FAILED with radii inflated 1000 times"):
        certify(checkpoint, tmp_path / "0", *quick("audit"), *INFLATED)


@pytest.mark.slow
def test_two_ranks_find_what_one_does_and_a_failed_audit_fails_both(checkpoint, finished, tmp_path):
    arguments = (f"checkpoint={checkpoint}", *SMALL, *quick(*ALL), *INFLATED, *TWO_RANKS)
    assert "error: The audit FAILED" in finish(start("certify", tmp_path, *arguments), status=1)
    assert analysed(tmp_path, "audit")["results"][0]["broken"] == 4
    for name in ("attacks", "randomized"):
        assert analysed(tmp_path, name) == analysed(finished, name)


def test_runs_are_compared_by_the_noise_that_they_were_trained_under(finished):
    runs = [read_run(finished, name) for name in "ab"]
    runs[0].summary["settings"]["checkpoint"] = "other.ckpt"
    runs[0].summary["training_noise"]["probability"] = 0
    runs[0].analyses["audit"]["passed"] = False
    tables = [each for each in analysis_exhibits(Comparison(runs)) if isinstance(each, Table)]
    names = ["a: trained without noise", "b: trained with noise 0.25 on 30%"]
    assert [[row[0] for row in each.rows] for each in tables] == [names] * 3
    assert audit_lines(runs) == ["The audit FAILED in 1 of the 2 runs that had one."]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("analysis=audits", "Could not find 'analysis/audits'"),
        ("audit.inflation=2", "unknown setting `audit.inflation`"),
        ("analysis=audit audit.effort.draws=1", "`audit.effort.draws` should"),
        ("analysis=audit +audit.speed=1", "unknown setting `audit.speed`"),
        ("analysis=attacks attacks.methods=[cw]", "`attacks.methods` should"),
        ("analysis=randomized randomized.radii=[0.1,[a]]", "`randomized.radii` should"),
    ],
)
def test_a_bad_setting_is_refused_before_any_work(checkpoint, tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=message):
        certify(checkpoint, tmp_path, *arguments.split())
    assert not list(tmp_path.glob("*"))


def test_the_command_has_the_defaults_of_the_library():
    for name, options in zip(ALL, (AttackOptions, AuditOptions, RiskOptions), strict=True):
        configured = yaml.safe_load((ROOT / f"conf/analysis/{name}.yaml").read_bytes())
        assert configured == json.loads(json.dumps(options().model_dump()))

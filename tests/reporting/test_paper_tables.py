import csv
import io
import json
from itertools import product

import numpy as np
import pytest

import fewshot_cert
from fewshot_cert import InputError
from fewshot_cert.protocol.intervals import Clusters
from fewshot_cert.protocol.protocol import RADII_IN_SIGMAS
from fewshot_cert.reporting.formats import write_csv
from tests.commands import run, summary

QUERIES = 20
COLUMNS = "episode", "image", "label", "rule", "bound", "prediction", "radius", "samples"


@pytest.fixture
def write(checkpoint, tmp_path):
    """A run in which so many queries are right under each bound, with a radius of 2.4σ."""

    def write(name, right, **settings):
        record = summary(checkpoint.parent)
        record["settings"] |= {"sigma": 0.25, "seed": 0} | settings
        sigma, seed = record["settings"]["sigma"], record["settings"]["seed"]
        radii = record["settings"]["radius"] or [sigma * share for share in RADII_IN_SIGMAS]
        record["results"] = [{"bound": b, "queries": QUERIES, "radii": radii} for b in right]
        rows = [
            [q, f"{seed}/{q}", "a", bound, bound, "a" if q < count else "b", 2.4 * sigma, 1000]
            for (bound, count), q in product(right.items(), range(QUERIES))
        ]
        (tmp_path / name).mkdir()
        write_csv(tmp_path / name / "certificates.csv", [COLUMNS, *rows])
        (tmp_path / name / "summary.json").write_text(json.dumps(record))

    return write


def records(folder, name, **layout):
    text = fewshot_cert.table(folder, name=name, form="csv", **layout)
    return list(csv.DictReader(io.StringIO(text)))


def figures(row, *endings):
    return [
        [float(row[f"r{r}{end}"] or "nan") for r in (0, 0.25, 0.5, 1)] for end in ("", *endings)
    ]


def test_absolute_radii_are_numbers_and_one_out_of_reach_is_zero(write, tmp_path):
    write("small", {"median": 16, "cohen": 10})
    write("large", {"median": 12, "cohen": 8}, sigma=0.5)
    rows = records(tmp_path, "radii", where="bound=median")
    assert {row["sigma"]: figures(row)[0] for row in rows} == {
        "0.25": [80, 80, 80, 0],
        "0.5": [60, 60, 60, 60],
    }
    assert all(float(row["r0_low"]) < float(row["r0"]) < float(row["r0_high"]) for row in rows)


def test_the_envelope_names_its_sigma_though_each_had_its_own_checkpoint(write, tmp_path):
    for sigma, right in {0.1: 18, 0.25: 16, 0.5: 12}.items():
        write(str(sigma), {"median": right}, sigma=sigma, checkpoint=f"for {sigma}")
    (row,) = records(tmp_path, "envelope")
    assert figures(row, "_sigma") == [[90, 80, 80, 60], [0.1, 0.25, 0.25, 0.5]]
    assert "σ was not chosen for each query" in fewshot_cert.table(tmp_path, name="envelope")


def test_seeds_are_averaged_within_each_method(write, tmp_path):
    for head, seed in product(("ridge", "cosine"), range(3)):
        write(
            f"{head}{seed}", {"median": len(head) + 2 * seed}, head=head, seed=len(head) * 10 + seed
        )
    rows = records(tmp_path, "seeds")
    found = {row["head"]: (row["runs"], row["r0"], row["r0_deviation"]) for row in rows}
    assert found == {"ridge": ("3", "35.0", "10.0"), "cosine": ("3", "40.0", "10.0")}
    run("report", tmp_path)
    assert (tmp_path / "report" / "seeds.tex").exists()


def test_a_difference_is_paired_with_the_baseline_on_the_same_queries(write, tmp_path):
    write("first", {"median": 16, "cohen": 10})
    write("second", {"median": 4, "cohen": 5}, seed=1)
    rows = records(tmp_path, "paired", baseline="bound=cohen")
    assert [(row["seed"], float(row["r0"])) for row in rows] == [("0", 30), ("1", -5)]
    assert 0 < float(rows[0]["r0_low"]) < 30
    assert float(rows[0]["r1_low"]) < float(rows[0]["r1"]) == 0
    with pytest.raises(InputError, match="the same data, seed and episodes"):
        records(tmp_path, "paired", baseline="seed=0")


@pytest.mark.parametrize(("gain", "loss"), [(0.01, 0.0), (0.05, 0.02), (0.3, 0.2)])
def test_the_interval_of_a_difference_covers(gain, loss):
    rng, clusters = np.random.default_rng(0), Clusters(np.arange(200) // 5, np.arange(200))
    trials = rng.choice([1.0, -1.0, 0.0], (400, 200), p=[gain, loss, 1 - gain - loss])
    found = map(clusters.difference, trials)
    assert np.mean([each.low <= gain - loss <= each.high for each in found]) > 0.92


def test_a_run_that_stopped_early_is_marked_at_radii_that_it_was_not_asked(write, tmp_path):
    write("early", {"median": 16, "cohen": 10}, radius=[0, 0.5])
    assert [records(tmp_path, "radii")[0][f"r{r}_at_least"] for r in (0.25, 0.5)] == ["1", "0"]
    assert "≥ 80.0" in fewshot_cert.table(tmp_path)
    with pytest.raises(InputError, match="would be unfair"):
        records(tmp_path, "paired", baseline="bound=cohen")


def test_the_command_prints_the_chosen_rows_and_columns(write, tmp_path, capsys):
    for shots in (1, 5):
        write(str(shots), {"median": 10 + shots, "cohen": 10}, shots=shots)
    choices = "--where", "bound=median", "--columns", "shots", "--radii", "0", "1"
    capsys.readouterr()
    run("report", tmp_path, "--table=radii", "--form=latex", "--no-intervals", *choices)
    lines = [line for line in capsys.readouterr().out.splitlines() if "&" in line]
    cells = [[cell.strip("{} \\") for cell in line.split("&")] for line in lines]
    assert cells == [["shots", "r = 0", "r = 1"], ["1", "55.0", "0.0"], ["5", "75.0", "0.0"]]
    assert not (tmp_path / "report.html").exists()


@pytest.mark.parametrize(
    ("name", "layout", "complaint"),
    [
        ("envelope", {}, "the same `sigma`"),
        ("seeds", {}, "the same `seed`"),
        ("paired", {}, "needs a `baseline`"),
        ("paired", {"baseline": "bound=median"}, "nothing to compare"),
        ("radii", {"where": "bound=cohen"}, "there are median"),
        ("radii", {"where": "shots"}, "KEY=VALUE"),
        ("radii", {"columns": "shoots"}, "no setting 'shoots'"),
        ("radii", {"radii": [-1]}, "radii"),
        ("curves", {}, "choose from"),
    ],
)
def test_a_table_that_cannot_be_made_says_why(write, tmp_path, name, layout, complaint):
    write("only", {"median": 16})
    with pytest.raises(InputError, match=complaint):
        records(tmp_path, name, **layout)

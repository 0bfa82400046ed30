import subprocess
import sys

import pytest
import torch
from PIL import Image

from fewshot_cert.smoothing.certifiers import CERTIFIERS
from tests.commands import ROOT, SHORT_TRAINING, SMALL_BUDGET, run, summary, table


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")  # it exists, and is empty
    arguments = "image_size=16 sigma=0.2 shots=3 train_episodes=25 train_queries=5 "
    arguments += "trainer.max_epochs=3 validation.episodes=4"
    command = [sys.executable, ROOT / "train.py", f"output_dir={folder}", *arguments.split()]
    printed = subprocess.check_output([*command, *SMALL_BUDGET], cwd=folder.parent)
    return folder, printed.decode()


def certify(trained, output, *arguments):
    checkpoint = f"checkpoint={trained[0] / 'best.ckpt'}"
    run("certify", *SMALL_BUDGET, checkpoint, f"output_dir={output}", *arguments)


def test_training_ends_with_a_table_a_plot_and_records(trained, glyphs):
    folder, printed = trained
    rows, found = table(folder / "certificates.csv"), summary(folder)
    markdown = (folder / "report" / "certified_accuracy.md").read_text(encoding="utf-8")
    assert markdown.split("\n\n")[1] in printed
    assert Image.open(folder / "report" / "by_bound.png").width > 500
    assert len(rows) == 3 * 5 * 2
    assert {row["label"] for row in rows} <= set(glyphs.splits["test"].classes)
    assert [result["rule"] for result in found["results"]] == ["mean", "median"]
    for result in found["results"]:
        mine = [row for row in rows if row["bound"] == result["bound"]]
        right = [float(row["radius"]) for row in mine if row["prediction"] == row["label"]]
        shares = [sum(r > radius for r in right) / len(mine) for radius in result["radii"]]
        assert [e["value"] for e in result["certified_accuracy"]] == pytest.approx(shares)
        assert shares[0] > 0.5  # chance is 0.2


def test_the_precision_is_recorded_and_told(trained, tmp_path, capsys):
    certify(trained, tmp_path, "precision=bfloat16", "episodes=1")
    assert [summary(f)["precision"] for f in (trained[0], tmp_path)] == ["float32", "bfloat16"]
    assert "n = 50, in bfloat16" in capsys.readouterr().out


def test_best_is_the_checkpoint_with_the_best_certified_validation(trained):
    folder, metric = trained[0], "val/mean_radius"
    logged = [row for row in table(folder / "logs" / "metrics.csv") if row[metric]]
    steps = {
        name: torch.load(folder / f"{name}.ckpt", weights_only=True)["global_step"]
        for name in ("best", "last")
    }
    best = max(reversed(logged), key=lambda row: float(row[metric]))
    assert len(logged) == 3
    assert steps == {"best": int(best["step"]) + 1, "last": 75}


def test_the_later_checkpoint_wins_a_tie(tmp_path):
    never_certifies = ("validation.n=1", "validation.max_samples=1", "train_episodes=1")
    arguments = (*SMALL_BUDGET, *SHORT_TRAINING, *never_certifies, "image_size=16")
    run("train", *arguments, f"output_dir={tmp_path}")
    assert torch.load(tmp_path / "best.ckpt", weights_only=True)["global_step"] == 2


def test_certify_takes_its_settings_from_the_checkpoint(trained, tmp_path):
    certify(trained, tmp_path)
    assert table(tmp_path / "certificates.csv") == table(trained[0] / "certificates.csv")


def test_certify_can_be_told_otherwise(trained, tmp_path):
    certify(trained, tmp_path, "sigma=0.5", "image_size=20", "shots=1", "head=ridge", "queries=2")
    rows = table(tmp_path / "certificates.csv")
    assert (len(rows), rows[0]["sigma"]) == (3 * 5 * 2 * 2, "0.5")
    assert summary(tmp_path)["settings"]["image_size"] == 20


def test_one_run_compares_every_bound_and_can_stop_early(trained, tmp_path):
    bounds = f"certifier=[{','.join(CERTIFIERS)}]"
    certify(trained, tmp_path, bounds, "radius=[0,0.05]", "max_samples=1e3")
    results = {result["bound"]: result for result in summary(tmp_path)["results"]}
    assert list(results) == list(CERTIFIERS)
    assert results["median"]["radii"] == [0, 0.05]
    assert results["median"]["samples"]["value"] < 500


def test_a_tolerance_saves_draws_and_is_named_in_the_report(trained, tmp_path, capsys):
    samples = []
    for tolerance in (0, 0.2):
        asked = "radius=[0,0.1,0.2,0.3]", "max_samples=2000", f"tolerance={tolerance}"
        certify(trained, folder := tmp_path / str(tolerance), "certifier=median", *asked)
        samples.append(summary(folder)["results"][0]["samples"]["value"])
        assert ("tolerance = " in capsys.readouterr().out) == bool(tolerance)
    assert samples[1] < samples[0]


@pytest.mark.parametrize("change", ["+trainer.limit_val_batches=0", "trainer.precision=bf16-mixed"])
def test_trainer_settings_reach_lightning_and_still_leave_checkpoints(tmp_path, change):
    arguments = ("image_size=16", f"output_dir={tmp_path}", change)
    run("train", *SMALL_BUDGET, *SHORT_TRAINING, *arguments)
    training = summary(tmp_path)["training"]
    assert training["steps"] == 2
    assert (training["best_score"] is None) == ("limit_val" in change)
    assert {"best.ckpt", "last.ckpt"} <= {path.name for path in tmp_path.iterdir()}


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("train sigam=1", "unknown setting `sigam`"),
        ("train +sigam=1", "unknown setting `sigam`"),
        ("train dataset=imagenet", "dataset/imagenet"),
        ("train sigma=0", "`sigma` should be greater than 0"),
        ("train sigma=big", "`sigma` should be a valid number"),
        ("train sigma=0.1,0.2", "--multirun"),
        ("train sigma=[", "sigma=["),
        ("train sigma=${nothing}", "nothing"),
        ("train alpha=1", "`alpha` should be less than 1"),
        ("train n=2.5", "`n` should be a valid integer"),
        ("train ways=1", "`ways` should be greater than or equal to 2"),
        ("train ways=50", "a 50-way episode"),
        ("train shots=40", "lower `train_queries`"),
        ("train noise_probability=2", "`noise_probability`"),
        ("train image_size=8", "at least 16"),
        ("train head=svm", "unknown head"),
        ("train certifier=best", "unknown bound"),
        ("train max_samples=10", "is below `n`"),
        ("train radius=9", "out of reach"),
        ("train validation.radius=9", "in the `validation` settings: radius 9"),
        ("train validation.monitor=test/accuracy", "`validation.monitor` must be one of"),
        ("train trainer.max_epoch=1", "max_epoch"),
        ("train trainer.max_epochs=-5", "max_epochs"),
        ("train trainer.val_check_interval=999", "val_check_interval"),
        ("train trainer.accelerator=abacus", "abacus"),
        ("train trainer.accelerator=cpu trainer.num_nodes=2", "several nodes need Slurm"),
        ("train pool=3", "a `pool` of 3 can't fill"),
        ("train pool=50 sampler=learn2learn", "can't keep to a `pool`"),
        ("train experiment=paper dataset=glyphs", "pixel_deviation"),
        ("train logger.colour=red", "unknown setting `logger.colour`"),
        ("train dataset=cub dataset.split=mine", "cub has no split 'mine'"),
        ("train dataset=cub dataset.download=false", "cub is missing: put"),
        ("train dataset=folder", "there is no folder"),
        ("train dataset=learn2learn", "`dataset.source` is required"),
        ("certify", "or checkpoint=… for a benchmark"),
        ("certify checkpoint=nowhere.ckpt", "'nowhere.ckpt' is not a file"),
    ],
)
def test_a_bad_setting_fails_in_one_line_and_leaves_nothing(tmp_path, arguments, reason):
    command, *settings = arguments.split()
    with pytest.raises(SystemExit) as failure:
        run(command, *settings, f"output_dir={tmp_path / 'run'}")
    assert reason in failure.value.code
    assert "\n" not in failure.value.code
    assert list(tmp_path.iterdir()) == []


def test_a_refusal_exits_non_zero_without_a_traceback(tmp_path):
    command = [sys.executable, ROOT / "train.py", "shots=0"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == "error: `shots` should be greater than or equal to 1, got 0\n"

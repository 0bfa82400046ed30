import shutil

import pytest
import torch
from pytorch_lightning import Trainer

from tests.commands import SHORT_TRAINING, SMALL_BUDGET, run, summary, table

pytestmark = pytest.mark.slow
GRID = ("alpha=0.1,0.01", "shots=1,2")


def sweep(checkpoint, output, *arguments):
    run(
        "certify",
        "-m",
        *SMALL_BUDGET,
        f"checkpoint={checkpoint}",
        f"output_dir={output}",
        *arguments,
    )


def certificates(folder):
    return [path.read_bytes() for path in sorted(folder.glob("*/certificates.csv"))]


def test_a_sweep_samples_each_image_once_and_the_cache_changes_nothing(
    checkpoint, tmp_path, streams
):
    sweep(checkpoint, tmp_path / "shared", *GRID)
    images = {row["image"] for row in table(tmp_path / "shared" / "0" / "certificates.csv")}
    assert len(streams) == len(images)
    sweep(checkpoint, tmp_path / "apart", *GRID, "cache=false")
    assert len(streams) == 5 * len(images)
    assert certificates(tmp_path / "shared") == certificates(tmp_path / "apart")
    assert len(set(certificates(tmp_path / "shared"))) == 4
    assert len(table(tmp_path / "shared" / "report" / "certified_accuracy.csv")) == 4 * 2
    assert not list(tmp_path.rglob(".*"))  # no cache is left behind


def test_a_training_sweep_over_alpha_trains_once(tmp_path, monkeypatch):
    fits, fit = [], Trainer.fit
    monkeypatch.setattr(Trainer, "fit", lambda *a, **k: fits.append(a) or fit(*a, **k))
    shared = (*SMALL_BUDGET, *SHORT_TRAINING, "image_size=16")
    run("train", "-m", *shared, "alpha=0.1,0.01", "seed=0,1", f"output_dir={tmp_path / 'sweep'}")
    assert len(fits) == 2
    run("train", *shared, "alpha=0.01", "seed=1", f"output_dir={tmp_path / 'alone'}")
    job, alone = tmp_path / "sweep" / "3", tmp_path / "alone"
    for name in ("certificates.csv", "logs/metrics.csv"):
        assert (job / name).read_bytes() == (alone / name).read_bytes()
    for name in ("best.ckpt", "last.ckpt"):
        first, second = (torch.load(folder / name, weights_only=True) for folder in (job, alone))
        torch.testing.assert_close(first["state_dict"], second["state_dict"], rtol=0, atol=0)
        assert first["fewshot_cert"] == second["fewshot_cert"]


def test_a_failed_job_costs_the_others_nothing_and_is_run_again_alone(
    checkpoint, tmp_path, streams
):
    late, output = tmp_path / "late.ckpt", tmp_path / "sweep"
    with pytest.raises(SystemExit, match=r"1 of the jobs failed.*Job 0.*is not a file"):
        sweep(f"{late},{checkpoint}", output)
    assert "is not a file" in (output / "report.html").read_text(encoding="utf-8")
    finished, drawn = (output / "1" / "summary.json").read_bytes(), len(streams)
    shutil.copy(checkpoint, late)
    sweep(f"{late},{checkpoint}", output)
    assert (output / "1" / "summary.json").read_bytes() == finished
    assert summary(output / "0")["results"] == summary(output / "1")["results"]
    assert len(streams) == drawn  # the copy has the same content
    assert "is not a file" not in (output / "report.html").read_text(encoding="utf-8")


def test_impossible_values_fail_only_their_own_jobs(checkpoint, tmp_path):
    with pytest.raises(SystemExit, match="3 of the jobs failed"):
        sweep(checkpoint, tmp_path, "alpha=2,0.1", "shots=999,1")
    assert summary(tmp_path / "3")["settings"]["shots"] == 1


def test_a_sweep_keeps_out_of_the_folder_of_another_sweep_or_run(checkpoint, tmp_path):
    sweep(checkpoint, tmp_path, "alpha=0.1")
    for folder in (tmp_path, tmp_path / "0"):
        before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
        with pytest.raises(SystemExit, match="already holds files"):
            sweep(checkpoint, folder, "alpha=0.2")
        assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_the_pool_protocol_samples_only_its_pool_at_a_fixed_n(checkpoint, tmp_path, streams):
    arguments = ("experiment=pool", "episodes=100", "pool=20", "n=40", "logger=csv")
    run("certify", f"checkpoint={checkpoint}", f"output_dir={tmp_path}", *arguments)
    rows = table(tmp_path / "certificates.csv")
    assert (len(streams), len(rows), {row["samples"] for row in rows}) == (20, 1000, {"40"})

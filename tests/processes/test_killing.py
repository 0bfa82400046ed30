import os
import random
import signal
import time
from itertools import cycle, islice

import pytest
import torch

from tests import copies
from tests.commands import summary, table
from tests.jobs import TRAINING, TWO_RANKS, finish, start, wait_for

pytestmark = pytest.mark.slow

# What appears at the start, in and after writing a checkpoint, while certifying, and at the end.
MOMENTS = ("run.json", ".*.best.ckpt", "last.ckpt", ".progress/" + 16 * "[0-9a-f]", "summary.json")


@pytest.mark.parametrize("devices", [(), TWO_RANKS], ids=["one rank", "two ranks"])
def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(tmp_path, devices):
    arguments = (*TRAINING, *devices, "episodes=10", "n=300", "max_samples=600")
    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    finish(start("train", unbroken, *arguments))
    for moment in MOMENTS[2:] if devices else MOMENTS:
        process = start("train", broken, *arguments)
        wait_for(broken, moment, process)
        os.killpg(process.pid, signal.SIGKILL)
        finish(process, status=-signal.SIGKILL)
    assert "Resuming" in finish(start("train", broken, *arguments))
    assert summary(broken)["training"]["resumed"]
    for name in ("certificates.csv", "logs/metrics.csv"):
        assert (broken / name).read_text() == (unbroken / name).read_text()
    for name in ("best.ckpt", "last.ckpt"):
        first, second = (torch.load(f / name, weights_only=True) for f in (broken, unbroken))
        torch.testing.assert_close(first["state_dict"], second["state_dict"], rtol=0, atol=0)
    assert not list(broken.rglob(".*"))


def test_a_terminated_run_does_not_exit_as_if_it_had_finished(tmp_path):
    process = start("train", tmp_path, *TRAINING, "trainer.max_epochs=100")
    wait_for(tmp_path, "last.ckpt", process)
    process.terminate()
    finish(process, status=128 + signal.SIGTERM)


def test_a_killed_sweep_goes_on_where_it_was(checkpoint, tmp_path):
    arguments = (
        "-m",
        f"checkpoint={checkpoint}",
        "episodes=10",
        "alpha=0.1,0.01",
        "sigma=0.25,0.5",
    )
    finish(start("certify", tmp_path / "unbroken", *arguments))
    process = start("certify", tmp_path / "broken", *arguments)
    wait_for(tmp_path / "broken", "1/run.json", process)
    process.kill()
    finish(process, status=-signal.SIGKILL)
    assert "0 has already finished" in finish(start("certify", tmp_path / "broken", *arguments))
    for name in (*(f"{job}/certificates.csv" for job in range(4)), "report/certified_accuracy.csv"):
        assert (tmp_path / "broken" / name).read_text() == (
            tmp_path / "unbroken" / name
        ).read_text()


def test_a_photo_run_killed_at_ten_moments_gives_each_image_one_row(checkpoint, tmp_path):
    copies.class_folders(tmp_path / "support", copies.sample("cifar_fs", classes=1))
    copies.class_folders(tmp_path / "new", copies.sample("cifar_fs", classes=5, images=20))
    arguments = (
        f"checkpoint={checkpoint}",
        f"support={tmp_path / 'support'}",
        "certifier=quantile",
    )
    arguments += (f"images={tmp_path / 'new'}", "n=600", "max_samples=600")
    output, rng, printed = tmp_path / "run", random.Random(0), set()
    for stop in islice(cycle([signal.SIGKILL, signal.SIGTERM, signal.SIGHUP]), 10):
        process = start("certify", output, *arguments)
        wait_for(output, ".progress/" + 16 * "[0-9a-f]", process)
        time.sleep(rng.uniform(0, 0.2))
        process.send_signal(stop)
        lines = finish(process, status=-stop if stop == signal.SIGKILL else 128 + stop).splitlines()
        printed |= {line for line in lines if ".png: " in line}
        if stop != signal.SIGKILL:
            assert summary(output)["remarks"][-1].startswith("Stopped after")
    lines = finish(start("certify", output, *arguments)).splitlines()
    assert len(printed) > 10
    assert printed <= {*lines}  # fresh noise would have changed a radius
    images = [row["image"] for row in table(output / "certificates.csv")]
    assert sorted(images) == sorted(map(str, tmp_path.glob("new/*/*.png")))


def test_a_sweep_reports_on_the_rest_when_a_job_is_killed(tmp_path):
    encoder = ("encoder._target_=tests.own_models.killed_at", "encoder.width=8,8,13")
    launcher = ("-m", "hydra/launcher=local", "hydra.launcher.n_jobs=2", "dataset=glyphs")
    printed = finish(start("certify", tmp_path, *launcher, *encoder), status=1)
    assert "of the jobs failed" in printed
    assert (tmp_path / "report.html").exists()

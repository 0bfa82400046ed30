"""The files in format1/ were written by version 0.1.0, and must never be written again."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from fewshot_cert import SmoothedClassifier, read_image
from tests.commands import SMALL_BUDGET, run, table

TRAINING = (
    *SMALL_BUDGET,
    "encoder=dinov2",
    "encoder.model=backbone",
    "image_size=16",
    "train_queries=3",
    "validation.episodes=2",
    "train_episodes=40",
    "trainer.max_epochs=2",
)


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("format1"), tmp_path / "format1"))


def assert_same_certificates(folder, released):
    found, expected = (table(Path(each, "certificates.csv")) for each in (folder, released))
    assert len(found) == len(expected) > 0
    for row, old in zip(found, expected, strict=True):
        for column in ("prediction", "samples", "rule", "bound", "sigma"):
            assert row[column] == old[column]
        assert float(row["radius"]) == pytest.approx(float(old["radius"]), abs=1e-3)


def test_a_checkpoint_gives_the_same_certificates():
    run("certify", *SMALL_BUDGET, "checkpoint=run/best.ckpt", "output_dir=again")
    assert_same_certificates("again", "run")


def test_a_saved_classifier_gives_the_same_certificates_from_the_shell():
    run(
        "certify",
        "checkpoint=classifier.safetensors",
        "images=new",
        "seed=0",
        "n=200",
        "output_dir=again",
    )
    assert_same_certificates("again", "photo_run")


def test_a_saved_classifier_opens_whole_and_goes_on_enrolling():
    classifier = SmoothedClassifier.load("classifier.safetensors")
    assert classifier.labels == ("Zoë", "otter", "seal")
    assert (classifier.rule, classifier.head, classifier.sigma) == ("mean", "ridge", 0.25)
    classifier.enroll(np.zeros((1, 3, 16, 16), np.uint8), ["night"])
    assert classifier.predict(read_image("animals/seal/0.png", size=16)[None], seed=0) == ["seal"]


def test_a_finished_run_is_recognised_and_reported(capsys):
    run("train", *TRAINING, "output_dir=run")
    assert "has already finished" in capsys.readouterr().out
    run("report", "run")
    assert table(Path("run/report/certified_accuracy.csv"))


def test_an_unfinished_run_resumes(capsys):
    run("train", *TRAINING, "output_dir=unfinished_run")
    assert "Resuming" in capsys.readouterr().err
    found, expected = (table(Path(f, "logs/metrics.csv")) for f in ("unfinished_run", "run"))
    losses = [
        [float(row["train/loss"]) for row in rows if row["train/loss"]]
        for rows in (found, expected)
    ]
    assert losses[0] == pytest.approx(losses[1], abs=1e-2)

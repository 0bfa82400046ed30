import json
import re
import shutil
import subprocess
import sys

import pytest
import torch
from filelock import FileLock

from fewshot_cert.protocol.cache import ResultCache
from fewshot_cert.training.module import FewShotModule
from tests.commands import ROOT, SMALL_BUDGET, run, summary, table


class Killed(BaseException):
    pass


def certify(checkpoint, output, *arguments):
    run("certify", *SMALL_BUDGET, f"checkpoint={checkpoint}", f"output_dir={output}", *arguments)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def die_at_call(monkeypatch, owner, name, number):
    calls, original = iter(range(1, 10**6)), getattr(owner, name)

    def method(*arguments):
        if next(calls) == number:
            raise Killed
        return original(*arguments)

    monkeypatch.setattr(owner, name, method)


def test_a_run_records_its_config_seed_versions_and_commit(checkpoint):
    for record in (
        json.loads((checkpoint.parent / "run.json").read_text()),
        summary(checkpoint.parent),
    ):
        assert (record["format"], record["settings"]["seed"]) == (1, 0)
        assert record["versions"]["torch"].startswith(torch.__version__[:4])
        if (ROOT / ".git").exists():
            assert re.fullmatch("[0-9a-f]{40}(-dirty)?", record["commit"])


def test_a_run_never_overwrites_another(checkpoint, tmp_path, capsys):
    copy, output = shutil.copy(checkpoint, tmp_path / "model.ckpt"), tmp_path / "run"
    certify(copy, output)
    before = contents(output)
    certify(copy, output)
    assert "has already finished" in capsys.readouterr().out
    with pytest.raises(SystemExit, match=r"`alpha` was 0\.001, not 0\.1"):
        certify(copy, output, "alpha=0.1")
    with pytest.raises(SystemExit, match="already holds files"):
        certify(copy, tmp_path)
    with (
        FileLock(output / ".fewshot_cert.lock"),
        pytest.raises(SystemExit, match="another run is writing"),
    ):
        certify(copy, output)
    other = torch.load(copy, weights_only=True)
    other["state_dict"]["encoder.projection.bias"] += 1
    torch.save(other, copy)
    with pytest.raises(SystemExit, match="`checkpoint` was"):
        certify(copy, output)
    assert contents(output) == before


def test_a_resumed_certification_samples_only_what_is_left(
    checkpoint, tmp_path, monkeypatch, streams
):
    certify(checkpoint, tmp_path / "unbroken")
    images = len(streams)
    die_at_call(monkeypatch, ResultCache, "put", 6)
    with pytest.raises(Killed):
        certify(checkpoint, tmp_path / "broken")
    streams.clear()
    certify(checkpoint, tmp_path / "broken")
    assert len(streams) == images - 5
    first, second = (tmp_path / name / "certificates.csv" for name in ("broken", "unbroken"))
    assert first.read_bytes() == second.read_bytes()


@pytest.mark.parametrize(
    "length",
    [
        "trainer.max_epochs=3",
        "trainer.max_steps=8 experiment=robust recipe.pretrain_epochs=2 recipe.ways=3",
        "trainer.max_epochs=3 experiment=classifier recipe.early_epochs=1 encoder.width=16",
    ],
)
@pytest.mark.slow
def test_resumed_training_ends_as_an_unbroken_one_even_if_moved(tmp_path, monkeypatch, length):
    short = (
        "image_size=16",
        "train_episodes=3",
        "train_queries=2",
        "validation.episodes=1",
        *length.split(),
    )
    run("train", *SMALL_BUDGET, *short, f"output_dir={tmp_path / 'unbroken'}")
    die_at_call(monkeypatch, FewShotModule, "add_noise", 5)
    with pytest.raises(Killed):
        run("train", *SMALL_BUDGET, *short, f"output_dir={tmp_path / 'broken'}")
    moved = (tmp_path / "broken").rename(tmp_path / "moved")
    run("train", *SMALL_BUDGET, *short, f"output_dir={moved}")
    assert summary(moved)["training"]["resumed"]
    for name in ("certificates.csv", "logs/metrics.csv"):
        assert (moved / name).read_text() == (tmp_path / "unbroken" / name).read_text()


@pytest.mark.slow
def test_a_full_disk_gives_one_line_and_no_partial_file(tmp_path):
    mount = f"mount -t tmpfs -o size=100k none {tmp_path}"
    if not shutil.which("unshare") or subprocess.call(["unshare", "-rm", "sh", "-c", mount]):
        pytest.skip("can't mount a small disk here")
    short = "image_size=16 train_episodes=1 train_queries=2 validation.episodes=1"
    train = f"{sys.executable} train.py {short} {' '.join(SMALL_BUDGET)} output_dir={tmp_path}"
    script = f"{mount}; {train} || ls -A {tmp_path}"
    done = subprocess.run(["unshare", "-rm", "sh", "-c", script], cwd=ROOT, capture_output=True)
    assert re.fullmatch(rb"error: the disk is full, so '.*best.ckpt' can't be .*\n", done.stderr)
    assert b"run.json" in done.stdout
    assert b"ckpt" not in done.stdout


def test_validation_classes_can_be_certified_and_are_named_as_such(checkpoint, tmp_path, capsys):
    certify(checkpoint, tmp_path, "split=val")
    assert "Validation classes" in capsys.readouterr().out
    splits = summary(tmp_path)["dataset"]["classes"]
    assert {splits[row["label"]] for row in table(tmp_path / "certificates.csv")} == {"val"}
    assert "test/" not in (tmp_path / "logs" / "metrics.csv").read_text()


@pytest.mark.parametrize("damage", ["a flipped bit", "cut short"])
def test_training_never_goes_on_from_a_damaged_checkpoint(tmp_path, monkeypatch, damage):
    training = (*SMALL_BUDGET, "image_size=16", "train_episodes=1", "trainer.max_epochs=2")
    training += ("train_queries=1", "validation.episodes=1", f"output_dir={tmp_path}")
    die_at_call(monkeypatch, FewShotModule, "training_step", 2)
    with pytest.raises(Killed):
        run("train", *training)
    content = bytearray((tmp_path / "last.ckpt").read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "last.ckpt").write_bytes(content[:1000] if damage == "cut short" else content)
    with pytest.raises(SystemExit, match=r"last\.ckpt' is damaged.*delete it"):
        run("train", *training)
    (tmp_path / "last.ckpt").unlink()
    run("train", *training)
    assert summary(tmp_path)["training"]["steps"] == 2


def test_a_report_follows_links_and_replaces_only_an_earlier_report(checkpoint, tmp_path):
    (tmp_path / "linked").symlink_to(checkpoint.parent)
    (tmp_path / "loop").symlink_to(tmp_path)
    for _ in range(2):
        run("report", tmp_path)
    for name in ("report.html", "report/notes.md"):
        (own := tmp_path / "own" / name).parent.mkdir(exist_ok=True)
        own.write_text("mine")
        with pytest.raises(SystemExit, match="would be overwritten"):
            run("report", tmp_path, "--output", tmp_path / "own")
        assert own.read_text() == "mine"
        own.unlink()

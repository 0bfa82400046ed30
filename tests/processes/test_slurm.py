"""A real Slurm of one node, as .ci/with-slurm starts it."""

import os
import shlex
import subprocess
import sys

import pytest

from tests.commands import ROOT, SMALL_BUDGET, summary, table
from tests.jobs import TRAINING, TWO_RANKS, assert_same_certificates, finish, start, wait_for

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("FEWSHOT_CERT_TEST_SLURM" not in os.environ, reason="needs .ci/with-slurm"),
]

SLURM = ("-m", "hydra/launcher=slurm", "hydra.launcher.cpus_per_task=1")
LONGER = (*TRAINING, *TWO_RANKS, "trainer.max_epochs=12")


def slurm(*command):
    return subprocess.check_output(command, text=True).strip()


def test_a_sweep_of_two_rank_jobs_survives_pre_emption(tmp_path):
    sweep, local = tmp_path / "sweep", tmp_path / "local"
    process = start("train", sweep, *SLURM, *LONGER, "alpha=0.1,0.01")
    wait_for(sweep, "*/last.ckpt", process)
    running = slurm("squeue", "--noheader", "--states=running", "--format=%i").split()
    slurm("scontrol", "requeue", ",".join(running))
    finish(process)
    assert summary(sweep / "0")["training"]["resumed"]
    assert len(table(sweep / "report" / "certified_accuracy.csv")) == 4

    finish(start("train", local, "-m", *LONGER, "alpha=0.1,0.01"))
    for job in "01":
        assert_same_certificates(sweep / job, local / job)


@pytest.mark.parametrize(
    ("start_with", "devices", "works"),
    [
        ("sbatch --wait --ntasks=2 --output={}/log --wrap", 2, True),
        ("sbatch --wait --ntasks=2 --output={}/log --wrap", 1, True),
        ("srun --ntasks=1 --output={}/log sh -c", 2, True),
        ("srun --ntasks=2 --output={}/log sh -c", 2, True),
        ("srun --ntasks=2 --output={}/log sh -c", 1, False),
    ],
)
def test_a_users_own_job_script(checkpoint, tmp_path, start_with, devices, works):
    command = [sys.executable, ROOT / "certify.py", f"checkpoint={checkpoint}", *SMALL_BUDGET]
    command += ["trainer.accelerator=cpu", f"trainer.devices={devices}", "output_dir=run"]
    words = [*start_with.format(tmp_path).split(), shlex.join(map(str, command))]
    done = subprocess.run(words, cwd=tmp_path, timeout=300)
    printed = (tmp_path / "log").read_text()
    assert (done.returncode == 0) == works, printed
    assert printed.count("Saved in") == works
    assert works or "is 1, but 2 tasks were started" in printed


def test_a_sweep_waits_for_its_other_jobs_when_one_is_killed(
    tmp_path, tmp_path_factory, monkeypatch
):
    # submitit learns of a lost job from `sacct`, which needs a database that this Slurm lacks.
    sacct = tmp_path_factory.mktemp("bin") / "sacct"
    sacct.write_text('#!/bin/sh\necho "JobID|State|NodeList"; squeue -hr -t all -o "%i|%T|%N"\n')
    sacct.chmod(0o755)
    monkeypatch.setenv("PATH", f"{sacct.parent}:{os.environ['PATH']}")
    encoder = (
        "encoder._target_=tests.own_models.killed_at",
        "encoder.width=13,8",
        "dataset=glyphs",
    )
    printed = finish(
        start("certify", tmp_path, *SLURM, *encoder, "trainer.accelerator=cpu"), status=1
    )
    assert "of the jobs failed" in printed
    assert (tmp_path / "report.html").exists()

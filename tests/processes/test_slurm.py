"""A real Slurm of one node, as .ci/with-slurm starts it."""

import os
import subprocess

import pytest

from tests.commands import summary, table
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

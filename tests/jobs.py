"""The commands as processes of their own."""

import os
import signal
import subprocess
import sys
import time

import pytest

from tests.commands import ROOT, SMALL_BUDGET, table

TWO_RANKS = ("trainer.accelerator=cpu", "trainer.devices=2")
TRAINING = (
    "image_size=16",
    "train_episodes=15",
    "train_queries=3",
    "validation.episodes=2",
    "trainer.max_epochs=4",
)


def start(command, output, *arguments, **environment):
    flags = [argument for argument in arguments if argument == "-m"]
    settings = [*SMALL_BUDGET, f"output_dir={output}", *(a for a in arguments if a != "-m")]
    return subprocess.Popen(
        [sys.executable, f"{command}.py", *flags, *settings],
        cwd=ROOT,
        env=os.environ | {"OMP_NUM_THREADS": "1"} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # even under nohup
    )


def finish(process, status=0):
    printed, _ = process.communicate(timeout=600)
    assert process.returncode == status, printed
    return printed


def wait_for(folder, pattern, process):
    """Until a file that isn't there yet appears."""
    before = set(folder.glob(pattern))
    while not set(folder.glob(pattern)) - before:
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.0002)  # a temporary file lasts about a millisecond


def assert_same_certificates(first, second):
    """To rounding."""
    tables = [table(folder / "certificates.csv") for folder in (first, second)]
    radii = [[float(row.pop("radius")) for row in rows] for rows in tables]
    for row in (*tables[0], *tables[1]):
        del row["head_fingerprint"]  # it sees the last bit
    assert tables[0] == tables[1]
    assert radii[0] == pytest.approx(radii[1], abs=1e-5)
    assert max(radii[0]) > 0

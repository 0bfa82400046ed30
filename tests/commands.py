"""Running the commands in this process, and reading what they wrote."""

import csv
import json
import os
import sys
from pathlib import Path
from unittest.mock import patch

from fewshot_cert.cli import commands

ROOT = Path(__file__).parents[1]
SMALL_BUDGET = (
    "episodes=3",
    "n=50",
    "max_samples=100",
    "logger=csv",
    "trainer.enable_progress_bar=false",
)
SHORT_TRAINING = ("train_queries=3", "validation.episodes=2", "trainer.max_steps=2")


def run(command, *arguments):
    with patch.object(sys, "argv", [command, *map(str, arguments)]), patch.dict(os.environ):
        getattr(commands, command)()


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def table(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))

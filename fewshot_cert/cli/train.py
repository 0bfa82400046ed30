"""The training command."""

from pathlib import Path
from typing import Any

from fewshot_cert.cli.launch import launch
from fewshot_cert.cli.settings import TrainSettings


def main(config_folder: Path | None = None) -> None:
    launch(_job, "train", config_folder)


def _job(config: dict[str, Any], output: Path) -> None:
    settings = TrainSettings.checked(config)
    from fewshot_cert.cli.training_run import train  # a mistyped setting needn't wait for Lightning

    train(settings, output)

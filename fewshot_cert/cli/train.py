"""The training command."""

from functools import partial
from pathlib import Path

from fewshot_cert.cli.job import Job
from fewshot_cert.cli.launch import launch
from fewshot_cert.cli.run_folder import require_usable


def main(config_folder: Path | None = None) -> None:
    launch(_job, "train", config_folder)


def _job(job: Job) -> None:
    from fewshot_cert.cli.settings import TrainSettings  # `--help` needn't wait for PyTorch

    settings = TrainSettings.checked(job.config)
    require_usable(job.output)
    # A mistyped setting needn't wait for Lightning.
    from fewshot_cert.cli.photo_training_run import train_on_photos
    from fewshot_cert.cli.processes import on_every_rank
    from fewshot_cert.cli.training_run import train

    work = train if settings.images is None else train_on_photos
    on_every_rank(partial(work, job, settings), settings)

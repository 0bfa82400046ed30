"""The certifying command."""

from pathlib import Path

from fewshot_cert.cli.job import Job
from fewshot_cert.cli.launch import launch


def main(config_folder: Path | None = None) -> None:
    launch(_job, "certify", config_folder)


def _job(job: Job) -> None:
    from fewshot_cert.cli.certify_job import certify_job  # `--help` needn't wait for PyTorch

    certify_job(job)

"""The four commands: arguments in, one workflow call, an exit status out."""

import argparse
from contextlib import nullcontext

from fewshot_cert.cli.launch import launch
from fewshot_cert.cli.process import (
    collect_less_often,
    errors_in_one_line,
    prepare_process,
    stopping_cleanly,
)
from fewshot_cert.defaults import configured
from fewshot_cert.workflows import reports
from fewshot_cert.workflows.calls import run_evaluation, run_training
from fewshot_cert.workflows.config import Job


def train() -> None:
    launch(run_training, "train")


def certify() -> None:
    launch(_certify, "certify")


def report() -> None:
    parser = argparse.ArgumentParser(
        "fewshot-report", description="Build report.html from the records of runs and sweeps."
    )
    parser.add_argument("folders", nargs="+", metavar="DIR", help="searched for runs")
    parser.add_argument("--output", help="by default DIR or, for several, outputs/report_<time>")
    options = parser.parse_args()
    collect_less_often()
    prepare_process()
    with errors_in_one_line():
        reports.report(*options.folders, output=options.output)


def dashboard() -> None:
    parser = argparse.ArgumentParser(
        "fewshot-dashboard", description="Publish the dashboard as a saved view of a W&B project."
    )
    parser.add_argument("entity", help="your W&B user or team")
    parser.add_argument("--project", default=configured("logger/wandb")["project"])
    options = parser.parse_args()
    prepare_process()
    with errors_in_one_line():
        print(reports.publish_dashboard(options.entity, options.project))


def _certify(job: Job) -> None:
    with stopping_cleanly() if job.is_on_photos else nullcontext():
        run_evaluation(job)

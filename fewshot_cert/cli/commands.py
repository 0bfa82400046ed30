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
    one = parser.add_argument_group("one table for a paper, printed in place of the report")
    one.add_argument("--table", dest="name", choices=["radii", "envelope", "seeds", "paired"])
    one.add_argument("--form", choices=["text", "markdown", "latex", "csv"])
    one.add_argument("--radii", nargs="+", type=float, help="by default 0 0.25 0.5 1")
    one.add_argument("--where", nargs="+", action="extend", metavar="KEY=VALUE", help="the rows")
    one.add_argument("--columns", nargs="*", metavar="KEY", help="the settings to show")
    one.add_argument("--no-intervals", dest="intervals", action="store_const", const=False)
    one.add_argument("--over", metavar="KEY", help="what `seeds` averages over; by default seed")
    one.add_argument("--baseline", metavar="KEY=VALUE", help="what `paired` subtracts")
    given = {key: value for key, value in vars(parser.parse_args()).items() if value is not None}
    folders, output = given.pop("folders"), given.pop("output", None)
    if given and (output or "name" not in given):
        parser.error("the options of a table need --table, and go without --output")
    collect_less_often()
    prepare_process()
    with errors_in_one_line():
        if given:
            print(reports.table(*folders, **given), end="")
        else:
            reports.report(*folders, output=output)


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

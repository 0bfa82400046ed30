"""The command that publishes the W&B dashboard."""

import argparse

from fewshot_cert.cli.messages import errors_in_one_line
from fewshot_cert.errors import InputError


def main() -> None:
    parser = argparse.ArgumentParser(
        "fewshot-dashboard", description="Publish the dashboard as a saved view of a W&B project."
    )
    parser.add_argument("entity", help="your W&B user or team")
    parser.add_argument("--project", default="fewshot_cert")
    options = parser.parse_args()
    with errors_in_one_line():
        print(_publish(options.entity, options.project))


def _publish(entity: str, project: str) -> str:
    from fewshot_cert.reporting.tracking import import_wandb, reason_to_stay_offline

    if reason := reason_to_stay_offline():
        raise InputError(f"W&B is offline, as {reason}: run `wandb login` and `wandb online`")
    from fewshot_cert.reporting.dashboard import dashboard

    try:
        return str(dashboard(entity, project).save().url)
    except import_wandb().Error as error:
        raise InputError(f"W&B refused the dashboard for {entity}/{project}: {error}") from error

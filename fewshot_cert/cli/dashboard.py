"""The command that publishes the W&B dashboard."""

import argparse

from fewshot_cert.cli.messages import errors_in_one_line, one_line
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
    from fewshot_cert.reporting.tracking import reason_to_stay_offline

    try:
        if not (reason := reason_to_stay_offline()):
            from fewshot_cert.reporting.dashboard import dashboard

            return str(dashboard(entity, project).save().url)
    except (
        Exception
    ) as error:  # W&B's two packages and their transports each have errors of their own
        raise InputError(
            f"W&B refused the dashboard for {entity}/{project} ({one_line(error)}): check those "
            "names, your key and the network"
        ) from error
    raise InputError(f"W&B is offline, as {reason}: run `wandb login` and `wandb online`")

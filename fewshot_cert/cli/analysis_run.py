"""Telling the user what a run's analyses found."""

from pathlib import Path

from fewshot_cert.cli.run import Run
from fewshot_cert.errors import InputError
from fewshot_cert.reporting.analyses import analysis_exhibits, analysis_metrics
from fewshot_cert.reporting.audit_exhibits import audit_verdict
from fewshot_cert.reporting.exhibits import Table
from fewshot_cert.reporting.formats import ANALYSES, read_json
from fewshot_cert.reporting.series import Comparison
from fewshot_cert.reporting.table_formats import plain_text


def announce_analyses(run: Run, comparison: Comparison, *, images: bool) -> None:
    """Print and log the analyses of the one run in `comparison`."""
    if exhibits := analysis_exhibits(comparison):
        for table in (each for each in exhibits if isinstance(each, Table)):
            print(f"\n{table.title}. {table.note}\n\n{plain_text(table)}", flush=True)
        run.log(analysis_metrics(comparison.series[0].run))
        run.tracker.log_exhibits(exhibits, images=images)


def require_passed_audit(folder: Path) -> None:
    """It reads the record, so that a finished run fails again whenever it is asked for."""
    audit = read_json(folder / ANALYSES["audit"])
    if not audit["passed"]:
        raise InputError(f"{audit_verdict(audit)} '{folder / ANALYSES['audit']}' lists them.")

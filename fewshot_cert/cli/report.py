"""The command that builds a report from the records of runs and sweeps."""

import argparse
import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from fewshot_cert.cli.allocator import collect_less_often
from fewshot_cert.cli.messages import allow_any_text, errors_in_one_line
from fewshot_cert.cli.sweep import FAILED
from fewshot_cert.errors import InputError
from fewshot_cert.reporting.formats import OWN_IMAGES, RUN, SUMMARY, read_json


def main() -> None:
    parser = argparse.ArgumentParser(
        "fewshot-report", description="Build report.html from the records of runs and sweeps."
    )
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="searched for runs")
    parser.add_argument(
        "--output", type=Path, help="by default DIR itself or, for several, outputs/report_<time>"
    )
    options = parser.parse_args()
    folders: list[Path] = options.folders
    new = Path(f"outputs/report_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}")
    collect_less_often()
    allow_any_text()
    with errors_in_one_line():
        report_on(folders, options.output or (folders[0] if len(folders) == 1 else new))


def report_on(folders: Sequence[Path], output: Path) -> None:
    from fewshot_cert.reporting.page import PAGE  # `--help` needn't wait for matplotlib
    from fewshot_cert.reporting.records import read_run
    from fewshot_cert.reporting.report import Report

    places = list(dict.fromkeys(place for folder in folders for place in _finished(folder)))
    top = Path(os.path.commonpath([place.parent for place in places]))
    runs = [read_run(place, str(place.relative_to(top))) for place in places]
    report = Report(runs, [line for folder in folders for line in failures(folder)])
    report.write(output)
    print(f"\n{report}\nSaved in {output / PAGE}")


def failures(folder: Path) -> list[str]:
    """A line for each job under the folder that gave no results."""
    if failed := _in_order(list(folder.glob(f"{FAILED}/[0-9]*.txt"))):
        return [note.read_text(encoding="utf-8") for note in failed]
    begun = _in_order([record.parent for record in folder.rglob(RUN)])
    return [f"'{place}' is unfinished" for place in begun if not (place / SUMMARY).exists()]


def benchmark_runs(folder: Path) -> list[Path]:
    summaries = folder.resolve().rglob(SUMMARY)
    return _in_order([path.parent for path in summaries if OWN_IMAGES not in read_json(path)])


def _finished(folder: Path) -> list[Path]:
    if places := benchmark_runs(folder):
        return places
    if any(folder.rglob(SUMMARY)):
        raise InputError(
            f"the runs in '{folder}' are on your own images, so there is no accuracy to report: "
            "each that certified has its report.html already"
        )
    raise InputError(f"there is no finished run in '{folder}': none has a {SUMMARY}")


def _in_order(paths: list[Path]) -> list[Path]:
    """Job 2 comes before job 10."""
    return sorted(paths, key=lambda path: (path.parent, len(path.name), path.name))

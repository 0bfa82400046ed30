"""The command that builds a report from the records of runs and sweeps."""

import argparse
import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from fewshot_cert.cli.allocator import collect_less_often
from fewshot_cert.cli.messages import errors_in_one_line, prepare_process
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
    prepare_process()
    with errors_in_one_line():
        report_on(folders, options.output or (folders[0] if len(folders) == 1 else new))


def report_on(folders: Sequence[Path], output: Path) -> None:
    from fewshot_cert.reporting.page import PAGE  # `--help` needn't wait for matplotlib
    from fewshot_cert.reporting.records import read_run
    from fewshot_cert.reporting.report import Report

    places = list({p.resolve(): p for folder in folders for p in _finished(folder)}.values())
    top = Path(os.path.commonpath([place.parent for place in places]))
    runs = [read_run(place, str(place.relative_to(top))) for place in places]
    report = Report(runs, [line for folder in folders for line in failures(folder)])
    report.write(output)
    print(f"\n{report}\nSaved in {output / PAGE}")


def failures(folder: Path) -> list[str]:
    """A line for each job under the folder that gave no results."""
    notes = _in_order(list(folder.glob(f"{FAILED}/[0-9]*.txt")))
    noted = {folder / note.stem for note in notes}
    lost = (place for place in _holding(RUN, folder) if place not in noted)
    return [
        *(note.read_text(encoding="utf-8") for note in notes),
        *(f"'{place}' is unfinished" for place in lost if not (place / SUMMARY).exists()),
    ]


def benchmark_runs(folder: Path) -> list[Path]:
    places = _holding(SUMMARY, folder.resolve())
    return [place for place in places if OWN_IMAGES not in read_json(place / SUMMARY)]


def _holding(name: str, folder: Path) -> list[Path]:
    """The folders below that have a file of this name. Links are followed, each once."""
    found, seen = [], set()
    for place, inner, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(place)) in seen:
            inner.clear()
        elif name in names:
            found.append(Path(place))
        seen.add(real)
        inner.sort()
    return _in_order(found)


def _finished(folder: Path) -> list[Path]:
    if places := benchmark_runs(folder):
        return places
    if _holding(SUMMARY, folder):
        raise InputError(
            f"the runs in '{folder}' are on your own images, so there is no accuracy to report: "
            "each that certified has its report.html already"
        )
    raise InputError(f"there is no finished run in '{folder}': none has a {SUMMARY}")


def _in_order(paths: list[Path]) -> list[Path]:
    """Job 2 comes before job 10."""
    return sorted(paths, key=lambda path: (path.parent, len(path.name), path.name))

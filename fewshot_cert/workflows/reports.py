"""Building a report from the records of runs and sweeps."""

import os
import sys
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fewshot_cert.errors import InputError
from fewshot_cert.reporting.formats import OWN_IMAGES, RUN, SUMMARY, csv_lines, read_json
from fewshot_cert.workflows.run_folder import FAILED

if TYPE_CHECKING:
    from fewshot_cert.reporting.exhibits import Table
    from fewshot_cert.reporting.records import RunRecord


def report(*folders: str | os.PathLike[str], output: str | os.PathLike[str] | None = None) -> Path:
    """Build `report.html` from finished runs, as `fewshot-report` does. Nothing is sampled.

    Args:
        folders: these are searched for runs.
        output: where to write. By default it is the one folder or, for several, a new one.

    Returns:
        The path of the page.

    Example:
        >>> fewshot_cert.report(finished_run, output="again").name
        'report.html'
    """
    from fewshot_cert.reporting.page import PAGE  # `--help` needn't wait for matplotlib
    from fewshot_cert.reporting.report import Report

    runs, tops = _runs(folders), [Path(folder).expanduser() for folder in folders]
    new = f"outputs/report_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}"
    output = Path(output or (new if tops[1:] else tops[0])).expanduser()
    made = Report(runs, [line for top in tops for line in failures(top)])
    made.write(output)
    print(f"\n{made}\nSaved in {output / PAGE}")
    return output / PAGE


def table(
    *folders: str | os.PathLike[str], name: str = "radii", form: str = "text", **layout: Any
) -> str:
    """One table for a paper from finished runs, as `fewshot-report --table` prints it.

    Args:
        folders: these are searched for runs.
        name: "radii", "envelope", "seeds" or "paired".
        form: "text", "markdown", "latex" or "csv".
        layout: `radii`; `where`, conditions such as "shots=5" that choose the rows; `columns`, the
            settings to show; `intervals=False`; for "seeds", the key to average `over`; and for
            "paired", a condition that finds the `baseline`.

    Returns:
        The table's text.

    Example:
        >>> fewshot_cert.table(finished_run, form="csv", radii=[0.5], intervals=False).split()[0]
        'bound,r0.5'
    """
    from fewshot_cert.reporting.exhibits import latex, markdown, plain_text
    from fewshot_cert.reporting.paper_tables import Layout, paper_table
    from fewshot_cert.reporting.series import Comparison

    forms: dict[str, Callable[[Table], str]] = {
        "text": lambda made: f"{made.title}. {made.note}\n\n{plain_text(made)}\n",
        "markdown": markdown,
        "latex": latex,
        "csv": lambda made: csv_lines(made.cells),
    }
    if form not in forms:
        raise InputError(f"there is no form {form!r}: choose from {', '.join(forms)}")
    chosen, runs = Layout(**layout), _runs(folders)
    for line in (line for folder in folders for line in failures(Path(folder).expanduser())):
        print(f"Left out: {line}", file=sys.stderr)
    return forms[form](paper_table(name, Comparison(runs, chosen.where), chosen))


def publish_dashboard(entity: str, project: str) -> str:
    """Save the dashboard as a view of a W&B project. Gives its address."""
    from fewshot_cert.reporting.tracking import reason_to_stay_offline
    from fewshot_cert.workflows.config import one_line

    try:
        if not (reason := reason_to_stay_offline()):
            from fewshot_cert.reporting.dashboard import dashboard

            return str(dashboard(entity, project).save().url)
    except Exception as error:  # W&B's packages and their transports each have errors of their own
        raise InputError(
            f"W&B refused the dashboard for {entity}/{project} ({one_line(error)}): check those "
            "names, your key and the network"
        ) from error
    raise InputError(f"W&B is offline, as {reason}: run `wandb login` and `wandb online`")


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


def _runs(folders: Sequence[str | os.PathLike[str]]) -> list["RunRecord"]:
    from fewshot_cert.reporting.records import read_run

    if not (tops := [Path(folder).expanduser() for folder in folders]):
        raise InputError("give at least one folder of runs")
    places = list({p.resolve(): p for top in tops for p in _finished(top)}.values())
    common = Path(os.path.commonpath([place.parent for place in places]))
    return [read_run(place, str(place.relative_to(common))) for place in places]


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

"""The files that say what a run found: all that a report is built from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fewshot_cert.data.episodes import pool_lacks_classes
from fewshot_cert.errors import InputError
from fewshot_cert.protocol.metrics import Outcome, Outcomes, by_bound
from fewshot_cert.protocol.protocol import Record
from fewshot_cert.reporting.formats import (
    ANALYSES,
    CERTIFICATES,
    SUMMARY,
    read_csv,
    read_json,
    write_csv,
)


@dataclass(frozen=True)
class RunRecord:
    name: str
    summary: dict[str, Any]
    outcomes: list[Outcomes]
    analyses: Mapping[str, dict[str, Any]] = field(default_factory=dict)


def write_certificates(path: Path, records: Sequence[Record], *, dataset: str) -> None:
    rows = [certificate_row(record) | {"dataset": dataset} for record in records]
    write_csv(path, [rows[0].keys(), *(row.values() for row in rows)])


def read_run(folder: Path, name: str) -> RunRecord:
    summary = read_json(folder / SUMMARY)
    try:
        settings = summary["settings"]
        classes = summary["dataset"]["splits"][settings["split"]]["classes"]
        rows = map(_outcome, read_csv(folder / CERTIFICATES))
        outcomes = by_bound(rows, by_class=pool_lacks_classes(settings, classes))
        expected = [(result["bound"], result["queries"]) for result in summary["results"]]
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"the records in '{folder}' are damaged: {error!r}") from error
    if [(each.bound, len(each.radius)) for each in outcomes] != expected:
        raise InputError(f"'{folder / CERTIFICATES}' doesn't have the rows that {SUMMARY} counts")
    done = (each for each in ANALYSES if summary["settings"].get(each))
    return RunRecord(
        name, summary, outcomes, {each: read_json(folder / ANALYSES[each]) for each in done}
    )


def certificate_row(record: Record) -> dict[str, object]:
    certificate = record.certificate
    return {
        "episode": record.episode,
        "image": record.image,
        "label": record.label,
        "rule": certificate.rule,
        "bound": certificate.bound,
        "prediction": certificate.label,
        "radius": certificate.radius,
        "samples": certificate.samples,
        "plain_prediction": record.plain_prediction,
        "sigma": certificate.sigma,
        "alpha": certificate.alpha,
        "encoder_fingerprint": certificate.encoder_fingerprint,
        "head_fingerprint": certificate.head_fingerprint,
    }


def _outcome(row: dict[str, str]) -> Outcome:
    query = (int(row["episode"]), row["image"], row["label"])
    found = (row["prediction"] or None, float(row["radius"]), int(row["samples"]))
    return Outcome(row["rule"], row["bound"], *query, *found)

"""The files that say what a run found."""

import csv
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fewshot_cert.atomic import replacing
from fewshot_cert.evaluation.protocol import Record

FORMAT = 1
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def write_certificates(path: Path, records: Sequence[Record], *, dataset: str) -> None:
    rows = [_row(record) | {"dataset": _as_text(dataset)} for record in records]
    with (
        replacing(path) as scratch,
        scratch.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def write_summary(path: Path, summary: Mapping[str, Any]) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps({"format": FORMAT, **summary}, indent=2) + "\n")


def _row(record: Record) -> dict[str, object]:
    certificate = record.certificate
    return {
        "episode": record.episode,
        "image": _as_text(record.image),
        "label": _as_text(record.label),
        "rule": certificate.rule,
        "bound": certificate.bound,
        "prediction": "" if certificate.label is None else _as_text(str(certificate.label)),
        "radius": certificate.radius,
        "samples": certificate.samples,
        "plain_prediction": _as_text(str(record.plain_prediction)),
        "sigma": certificate.sigma,
        "alpha": certificate.alpha,
        "encoder_fingerprint": certificate.encoder_fingerprint,
        "head_fingerprint": certificate.head_fingerprint,
    }


def _as_text(text: str) -> str:
    """Keeps a spreadsheet from running the text. Dropping one leading ' always gives it back."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text

"""The names of a run's records, and their versioned JSON."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fewshot_cert.atomic import write_text
from fewshot_cert.errors import InputError

FORMAT = 1
OWN_IMAGES = "own_images"  # a key of the summary of a run that has no benchmark
RUN, SUMMARY, CERTIFICATES = "run.json", "summary.json", "certificates.csv"
ANALYSES = {name: f"{name}.json" for name in ("attacks", "audit", "randomized")}


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps({"format": FORMAT, **content}, indent=2) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        is_newer = content["format"] > FORMAT
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"'{path}' is damaged, or fewshot_cert didn't write it") from error
    if is_newer:
        raise InputError(f"'{path}' is in a newer format than this version's: upgrade fewshot_cert")
    return dict(content)


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted keys, as on the command line."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        nested = isinstance(value, Mapping)
        flat |= flattened(value, f"{prefix}{key}.") if nested else {prefix + key: value}
    return flat

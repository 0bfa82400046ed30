"""One job, as Hydra composed it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Settings that can't change a result. What a path leads to is compared by its content instead.
INCIDENTAL = (
    "output_dir",
    "cache",
    "logger",
    "trainer.enable_progress_bar",
    "data_root",
    "dataset.path",
    "checkpoint",
    "backbone",
)


@dataclass(frozen=True)
class Job:
    config: dict[str, Any]
    output: Path
    sweep: Path | None = None  # the sweep's top folder
    companions: Sequence[dict[str, Any]] = ()  # the configs of jobs that may share its draws


def is_incidental(key: str) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in INCIDENTAL)

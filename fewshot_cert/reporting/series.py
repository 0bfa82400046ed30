"""Runs as series: one run under one bound, with the settings that tell it from the others."""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fewshot_cert.errors import InputError
from fewshot_cert.protocol.metrics import Outcomes, Result
from fewshot_cert.reporting.formats import flattened
from fewshot_cert.reporting.records import RunRecord

# These are named whenever they differ. Other settings are named only to tell two runs apart.
_TELLING = (
    *("split", "image_size", "ways", "shots", "one_alphabet", "head", "method.name"),
    *("episodes", "queries", "pool", "poisoned", "poisoned_in_all", "trim"),
)
_SWEPT = {"sigma": 0.25, "alpha": 1e-3, "n": 1000}  # with the values that a figure prefers
_LAST_RESORTS = ("checkpoint", "run")
_UNTELLING = ("output_dir", "certifier", "cache", "logger", "trainer.enable_progress_bar")
_SYMBOLS = {"sigma": "σ", "alpha": "α"}


@dataclass(frozen=True, eq=False)
class Series:
    run: RunRecord
    outcomes: Outcomes
    settings: dict[str, Any]

    @cached_property
    def result(self) -> Result:
        return Result.of(self.outcomes, self.run.summary["results"][0]["radii"])

    @property
    def stopped_early(self) -> bool:
        """If so, its radii are only as large as was asked."""
        return self.settings["n"] is None

    def cell(self, key: str) -> str:
        value = self.settings.get(key)
        if type(value) is int and key != "seed":
            return f"{value:,}"
        return f"{value:g}" if isinstance(value, float) else "–" if value is None else str(value)

    def spellings(self, key: str) -> set[str]:
        """Of a setting's value, as someone may type it."""
        value = self.outcomes.bound if key == "bound" else self.settings.get(key)
        return {self.cell(key), str(value), json.dumps(value)} - {f'"{value}"'}

    def named(self, keys: Iterable[str]) -> str:
        """Such as "σ = 0.25, median rule"."""
        return ", ".join(
            self.cell(key) if key in ("bound", "data") else f"{heading(key)} = {self.cell(key)}"
            for key in keys
        )


def heading(key: str) -> str:
    return _SYMBOLS.get(key, key)


def bound_name(rule: str, bound: str) -> str:
    return f"{rule} rule" if bound == rule else f"{rule} rule ({bound})"


class Comparison:
    """The series of some runs, and the `keys` of the settings in which they differ."""

    def __init__(self, runs: Sequence[RunRecord], where: Iterable[str] = ()) -> None:
        """`where` keeps only the series that meet each of some conditions."""
        self.series = [
            Series(run, each, _settings(run) | {"bound": bound_name(each.rule, each.bound)})
            for run in runs
            for each in run.outcomes
        ]
        for condition in where:
            self.series = self.matching(condition)
        self.keys = self.telling()

    def telling(self, *, given: Sequence[str] = (), ignored: Collection[str] = ()) -> list[str]:
        """The keys that tell the series apart. Minor ones that follow the `given` are not."""

        def count(*keys: str) -> int:
            return len(self.groups(keys))

        major = ("data", *_TELLING, *_SWEPT)
        named = [key for key in major if key not in (*given, *ignored) and count(key) > 1]
        others = {key for series in self.series for key in series.settings} - {*_LAST_RESORTS}
        for key in (*sorted(others, key=lambda key: ("." in key, key)), *_LAST_RESORTS):
            known = *given, *named, "bound"
            if key not in ignored and count(*known, key) > count(*known):
                named.append(key)
        return [*named, "bound"]

    def matching(self, condition: str) -> list[Series]:
        """Such as "shots=5" or "bound=median,cohen"."""
        key, is_whole, values = condition.partition("=")
        if not is_whole or not any(key in one.settings for one in self.series):
            raise InputError(f"{condition!r} must be KEY=VALUE, with the key of a run's setting")
        wanted = {values, *values.split(",")}
        if not (found := [one for one in self.series if wanted & one.spellings(key)]):
            known = dict.fromkeys(min(one.spellings(key), key=len) for one in self.series)
            raise InputError(f"no run has {condition}: there are {', '.join(known)}")
        return found

    def keys_but(self, *left_out: str) -> list[str]:
        return [key for key in self.keys if key not in left_out]

    def groups(self, keys: Collection[str]) -> list[list[Series]]:
        return _grouped(self.series, keys)

    def panels(self, key: str) -> list[list[Series]]:
        """Groups that differ in `key` alone. The others of σ, α and n are held at one value."""
        held = [other for other in _SWEPT if other != key]

        def merit(group: list[Series]) -> tuple[int, float]:
            values = {other: group[0].settings[other] or math.inf for other in held}
            return len(group), -sum(abs(math.log(v / _SWEPT[k])) for k, v in values.items())

        groups = self.groups(self.keys_but(key, *held))
        panels = [max(_grouped(group, held), key=merit) for group in groups]
        return [in_order(panel, key) for panel in panels]


def in_order(series: Iterable[Series], key: str) -> list[Series]:
    """Sorted by σ, α or n, and otherwise as given."""
    return sorted(series, key=lambda one: (one.settings[key] or 0) if key in _SWEPT else 0)


def _grouped(series: Iterable[Series], keys: Collection[str]) -> list[list[Series]]:
    groups = defaultdict(list)
    for one in series:
        groups[repr([one.settings.get(key) for key in keys])].append(one)
    return list(groups.values())


def _settings(run: RunRecord) -> dict[str, Any]:
    given = flattened(run.summary["settings"])
    kept = {key: value for key, value in given.items() if not key.startswith(_UNTELLING)}
    n = kept["n"] if kept["radius"] is None else None
    return kept | {"n": n, "data": run.summary["dataset"]["title"], "run": run.name}

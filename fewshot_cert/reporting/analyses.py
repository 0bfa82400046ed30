"""The part of a report that its runs' analyses give."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from fewshot_cert.errors import InputError
from fewshot_cert.evaluation.tasks import Json
from fewshot_cert.reporting.analysis_headlines import (
    attack_headlines,
    audit_headlines,
    risk_headlines,
)
from fewshot_cert.reporting.attack_exhibits import attack_comparison, attack_exhibits
from fewshot_cert.reporting.audit_exhibits import audit_comparison, audit_exhibits, audit_verdict
from fewshot_cert.reporting.exhibits import Exhibit
from fewshot_cert.reporting.records import RunRecord
from fewshot_cert.reporting.risk_exhibits import risk_comparison, risk_exhibits
from fewshot_cert.reporting.series import Comparison, Series


class _Views(NamedTuple):
    alone: Callable[[Json], list[Exhibit]]
    compared: Callable[[Mapping[str, Json]], list[Exhibit]]
    headlines: Callable[[Json], dict[str, float]]


_VIEWS = {
    "attacks": _Views(attack_exhibits, attack_comparison, attack_headlines),
    "audit": _Views(audit_exhibits, audit_comparison, audit_headlines),
    "randomized": _Views(risk_exhibits, risk_comparison, risk_headlines),
}


def analysis_exhibits(comparison: Comparison) -> list[Exhibit]:
    runs = {series.run.name: series for series in comparison.series}.values()
    exhibits = []
    for name, views in _VIEWS.items():
        found = {
            _title(s, comparison): s.run.analyses[name] for s in runs if name in s.run.analyses
        }
        if found:
            with _blaming_the_record(name):
                exhibits += (
                    views.alone(*found.values()) if len(runs) == 1 else views.compared(found)
                )
    return exhibits


def audit_lines(runs: Sequence[RunRecord]) -> list[str]:
    """The verdict for the top of the page: one run's, or else a count."""
    audits = [run.analyses["audit"] for run in runs if "audit" in run.analyses]
    with _blaming_the_record("audit"):
        if len(runs) == 1 or not audits:
            return list(map(audit_verdict, audits))
        failed = sum(not audit["passed"] for audit in audits)
    verdict = f"FAILED in {failed}" if failed else "passed in all"
    return [f"The audit {verdict} of the {len(audits)} runs that had one."]


def analysis_metrics(run: RunRecord) -> dict[str, float]:
    each = (_VIEWS[name].headlines(summary) for name, summary in run.analyses.items())
    return {key: value for headlines in each for key, value in headlines.items()}


def _title(series: Series, comparison: Comparison) -> str:
    """A checkpoint is told by the noise that it was trained under, which its path doesn't say."""
    parts = [series.named(comparison.keys_but("bound", "sigma", "checkpoint", "run"))]
    if (noise := series.run.summary.get("training_noise")) and "checkpoint" in comparison.keys:
        share, sigma = noise["probability"], noise["sigma"]
        trained = f"with noise {sigma:g} on {share:.0%}" if share and sigma else "without noise"
        parts.insert(0, f"trained {trained}")
    described = ", ".join(filter(None, parts))
    return f"{series.run.name}: {described}" if described else series.run.name


@contextmanager
def _blaming_the_record(name: str) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"a run's {name}.json is damaged: {error!r}") from error

"""What the analyses of a run give to its report, and their main numbers, flat, for a logger."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from fewshot_cert.errors import InputError
from fewshot_cert.evaluation.predictor import ABSTAINED, HELD
from fewshot_cert.evaluation.tasks import Json
from fewshot_cert.reporting.attack_exhibits import attack_comparison, attack_exhibits
from fewshot_cert.reporting.audit_exhibits import audit_comparison, audit_exhibits, audit_verdict
from fewshot_cert.reporting.exhibits import Exhibit
from fewshot_cert.reporting.records import RunRecord
from fewshot_cert.reporting.risk_exhibits import risk_comparison, risk_exhibits
from fewshot_cert.reporting.series import Comparison, Series


def attack_headlines(summary: Json) -> dict[str, float]:
    numbers = {}
    for result in summary["results"]:
        series = {"certified_accuracy": result["certified_accuracy"]}
        for name, outcomes in result["attacks"].items():
            series[f"{name}_accuracy"] = outcomes[HELD]
            if name != "random":
                series[f"{name}_abstained"] = outcomes[ABSTAINED]
        for name, estimates in series.items():
            for radius, estimate in zip(result["radii"], estimates, strict=True):
                numbers[f"attacks/{result['bound']}/{name}@{radius:g}"] = estimate["value"]
    return numbers


def audit_headlines(summary: Json) -> dict[str, float]:
    numbers = {"audit/passed": float(summary["passed"])}
    for result in summary["results"]:
        prefix = f"audit/{result['bound']}"
        for key in ("certificates", "broken", "explained", "abstained_inside"):
            numbers[f"{prefix}/{key}"] = result[key]
        numbers[f"{prefix}/overstated"] = result.get("overstated", 0)
        if result["ratio_quartiles"]:
            numbers[f"{prefix}/median_radius_ratio"] = result["ratio_quartiles"][1]
    return numbers


def risk_headlines(summary: Json) -> dict[str, float]:
    at_radii = summary["at_radii"]
    series = {f"{name}_bound": values for name, values in at_radii["bounds"].items()}
    series["attacked_risk"] = [estimate["value"] for estimate in summary["attacked_risk"]]
    series["mode_preserved"] = at_radii["mode_preserved"]["gaussian"]
    return {"randomized/risk": summary["risk"]["value"]} | {
        f"randomized/{name}@{radius:g}": value
        for name, values in series.items()
        for radius, value in zip(summary["radii"], values, strict=True)
    }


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

"""The main numbers of each analysis, flat, for a logger."""

from fewshot_cert.evaluation.judge import ABSTAINED, HELD
from fewshot_cert.evaluation.tasks import Json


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

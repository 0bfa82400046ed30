"""From the randomized classifier's counts to its bounds, with the Monte Carlo error in each."""

from collections.abc import Sequence

import numpy as np

from fewshot_cert.bounds import randomized
from fewshot_cert.bounds.randomized import (
    generalisation_gap,
    mean_probability_upper,
    rademacher_bound,
)
from fewshot_cert.evaluation.tasks import Json

_TAIL = 0.025
_LEAST_RADIUS = 1e-12  # at 0 the best Rényi order is infinite


def measured_risk(errors: Sequence[int], n: int) -> Json:
    """The share of wrong draws, with a 95% interval for the Monte Carlo error alone."""
    wrong, draws = sum(errors), n * len(errors)
    return {
        "value": wrong / draws,
        "low": 1 - mean_probability_upper(draws - wrong, draws, _TAIL),
        "high": mean_probability_upper(wrong, draws, _TAIL),
    }


def risk_curves(rows: Sequence[Json], radii: Sequence[float], alpha: float) -> Json:
    """Half of α bounds the pooled risk, and half every class's probability at every query."""
    n, sigma = rows[0]["n"], rows[0]["sigma"]
    risk = mean_probability_upper(sum(row["errors"] for row in rows), n * len(rows), alpha / 2)
    classes = max(len(row["counts"]) for row in rows)
    counts = np.array([np.pad(row["counts"], (0, classes - len(row["counts"]))) for row in rows])
    lower, upper = randomized.probability_box(counts, n, alpha / 2)
    own_risks = 1 - lower[np.arange(len(rows)), [row["true_class"] for row in rows]]
    entropies = randomized.largest_entropy(lower, upper)
    top_two = randomized.top_two(lower, upper)

    radius = np.maximum(np.array(radii) / sigma, _LEAST_RADIUS)
    total_variation = randomized.gaussian_total_variation(radius)
    kullback_leibler = randomized.gaussian_renyi(radius, 1)
    order = randomized.best_renyi_order(risk, radius)
    renyi = randomized.gaussian_renyi(radius, order)
    bounds = {
        "total_variation": randomized.total_variation_risk(risk, total_variation),
        "renyi": randomized.renyi_risk(risk, renyi, order),
        "entropy": randomized.entropy_risk(risk, kullback_leibler, entropies),
        "gaussian": randomized.gaussian_risk(np.array([risk]), radius),
        "gaussian_per_query": randomized.gaussian_risk(own_risks, radius),
    }
    mode_radii = {
        "total_variation": randomized.total_variation_mode_radius(*top_two),
        "gaussian": randomized.gaussian_mode_radius(*top_two),
    }
    return {
        "radii": list(radii),
        "risk_bound": risk,
        "total_variation": total_variation.tolist(),
        "kullback_leibler": kullback_leibler.tolist(),
        "total_variation_from_renyi": randomized.total_variation_from_renyi(
            kullback_leibler
        ).tolist(),
        "renyi_order": order.tolist(),
        "bounds": {name: bound.tolist() for name, bound in bounds.items()},
        "mode_preserved": {
            name: (each > radius[:, None]).mean(axis=1).tolist()
            for name, each in mode_radii.items()
        },
    }


def generalisation(episodes: Sequence[Sequence[Json]], curves: Json, alpha: float) -> Json:
    """The covering-number bound at the curves' radii, with an α of its own.

    It is about one classifier, so each episode has its own, and this is their mean over queries.
    """
    total_variation = np.array(curves["total_variation"])
    level = alpha / (len(episodes) * len(total_variation))
    sizes = [len(rows) for rows in episodes]
    balls = [np.sum([row["cover_centre"] for row in rows], axis=0) for rows in episodes]
    gaps = [
        generalisation_gap(
            rademacher_bound(count, len(rows[0]["counts"]), len(rows), total_variation),
            len(rows),
            level,
        )
        for rows, count in zip(episodes, balls, strict=True)
    ]
    gap = np.average(gaps, axis=0, weights=sizes)
    return {
        "inputs": float(np.mean(sizes)),
        "balls": np.mean(balls, axis=0).tolist(),
        **{
            name: {"values": each.tolist(), "vacuous": (curves["risk_bound"] + each >= 1).tolist()}
            for name, each in {"gap": gap, "adversarial_gap": gap + total_variation}.items()
        },
    }

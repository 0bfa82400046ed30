"""Empirical robust accuracy: the share of queries that are right before and after an attack."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Annotated, Literal, get_args

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field
from torch import Tensor

from fewshot_cert.defaults import configured
from fewshot_cert.evaluation.attacks import AttackBudget, Attacker, AttackRadii
from fewshot_cert.evaluation.predictor import (
    ABSTAINED,
    CHANGED,
    HELD,
    MonteCarloPredictor,
    certified,
)
from fewshot_cert.evaluation.tasks import (
    Json,
    Query,
    Task,
    all_rows,
    grouped,
    share,
    shared,
    smoothed_classifier,
)
from fewshot_cert.smoothing.classifier import SmoothedClassifier
from fewshot_cert.smoothing.fitted import Label
from fewshot_cert.smoothing.stopping import DEFAULT_ALPHA, DEFAULT_N
from fewshot_cert.validation import Count, Options, listed

Attack = Literal["random", "fgsm", "pgd", "strong_pgd"]  # the first is on the plain model
ATTACKS = get_args(Attack)
_DEFAULTS = configured("analysis/attacks")
_RADII_IN_SIGMAS = (0.5, 1, 2, 4)
_CURVE_POINTS = 101


class AttackOptions(Options):
    """`conf/analysis/attacks.yaml` explains each setting."""

    radii: AttackRadii | None = _DEFAULTS["radii"]
    methods: Annotated[
        list[Attack],
        BeforeValidator(listed),
        Field(min_length=1),
        AfterValidator(lambda names: [name for name in ATTACKS if name in names]),
    ] = _DEFAULTS["methods"]
    effort: AttackBudget = AttackBudget()
    judge_samples: Count = _DEFAULTS["judge_samples"]


def robust_accuracy(
    tasks: Iterable[Task[SmoothedClassifier]],
    options: AttackOptions | None = None,
    *,
    alpha: float = DEFAULT_ALPHA,
    n: int = DEFAULT_N,
    seed: int | None = None,
    progress: bool = True,
) -> Json:
    """Attack every query that is right, and count those that stay right.

    Args:
        tasks: classifiers with their queries.
        alpha, n: for the tasks that bring no certificates.

    Returns:
        What `attacks.json` holds: `results` for each bound, and `rows`.

    Example:
        >>> options = AttackOptions(radii=0.1, methods="fgsm")
        >>> found = robust_accuracy([Task(classifier, images[:1], ["otter"])], options)
        >>> found["rows"][0]["outcomes"]
        {'fgsm': ['held']}
    """
    options = options or AttackOptions()
    step = partial(attack_rows, options=options, alpha=alpha, n=n, seed=seed)
    return summarise_attacks(all_rows(tasks, step, "attacking", progress=progress), options)


def attack_rows(
    task: Task[SmoothedClassifier],
    options: AttackOptions,
    *,
    alpha: float,
    n: int,
    seed: int | None,
) -> Iterator[Json]:
    """A row for each query. One that is wrong before any attack has no outcomes."""
    classifier = smoothed_classifier(task)
    radii = list(options.radii or (classifier.sigma * each for each in _RADII_IN_SIGMAS))
    for query in task.queries(classifier.labels, "attacks", seed):
        certificate = certified(classifier, query, alpha=alpha, n=n)
        plain = _plain_label(classifier, query.image)
        outcomes: dict[str, list[str]] = {}
        for name in options.methods:
            if name == "random" and plain == query.label:
                outcomes[name] = _on_plain(classifier, query, radii)
            elif name != "random" and certificate.label == query.label:
                outcomes[name] = _on_smoothed(
                    classifier, query, name, radii, options, certificate.alpha
                )
        yield query.tested(certificate) | {
            "prediction": certificate.label,
            "radius": certificate.radius,
            "plain_prediction": plain,
            "radii": radii,
            "outcomes": outcomes,
        }


def summarise_attacks(rows: Iterable[Json], options: AttackOptions) -> Json:
    """One result for each bound. Shares are of all queries, with 95% intervals."""
    groups = grouped(rows, "rule", "bound")
    results = [_result(group, options.methods) for group in groups]
    spelled_out = {"radii": results[0]["radii"], "methods": list(options.methods)}
    return {
        "options": options.model_dump() | spelled_out,
        "results": results,
        "rows": [row for group in groups for row in group],
    }


def _plain_label(classifier: SmoothedClassifier, image: Tensor) -> Label:
    return classifier.fitted_head().best_label(classifier.sampler.clean(image[None])[0])


def _on_plain(classifier: SmoothedClassifier, query: Query, radii: list[float]) -> list[str]:
    attacker = Attacker(classifier, query.image, query.label, seed=query.seed)
    labels = [_plain_label(classifier, attacker.random(radius)) for radius in radii]
    return [HELD if label == query.label else CHANGED for label in labels]


def _on_smoothed(
    classifier: SmoothedClassifier,
    query: Query,
    name: str,
    radii: list[float],
    options: AttackOptions,
    alpha: float,
) -> list[str]:
    attacker = Attacker(
        classifier, query.image, query.label, effort=options.effort, seed=query.seed
    )
    judge = MonteCarloPredictor(
        classifier, query.label, alpha=alpha, samples=options.judge_samples, seed=query.seed
    )
    outcome, outcomes = HELD, []
    for radius in radii:
        if outcome != CHANGED:  # otherwise the image that did it lies in this ball too
            outcome, _ = judge.rule(getattr(attacker, name)(radius))
        outcomes.append(outcome)
    return outcomes


def _result(rows: list[Json], methods: Sequence[str]) -> Json:
    facts = shared(rows, "rule", "bound", "sigma", "alpha", "radii")
    radii = facts["radii"]
    certified_radii = np.array([r["radius"] if r["prediction"] == r["label"] else 0 for r in rows])
    grid = np.linspace(0, radii[-1], _CURVE_POINTS)

    def shares(name: str, outcome: str) -> list[Json]:
        outcomes = np.array([row["outcomes"].get(name, [""] * len(radii)) for row in rows])
        return [share(rows, column == outcome) for column in outcomes.T]

    return facts | {
        "queries": len(rows),
        "accuracy": share(rows, [row["prediction"] == row["label"] for row in rows]),
        "plain_accuracy": share(rows, [row["plain_prediction"] == row["label"] for row in rows]),
        "certified_accuracy": [share(rows, certified_radii > radius) for radius in radii],
        "certified_curve": {
            "radii": grid.tolist(),
            "accuracy": (certified_radii > grid[:, None]).mean(axis=1).tolist(),
        },
        "attacks": {
            name: {outcome: shares(name, outcome) for outcome in (HELD, CHANGED, ABSTAINED)}
            for name in methods
        },
    }

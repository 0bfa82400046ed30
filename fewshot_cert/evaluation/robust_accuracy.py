"""Empirical robust accuracy: the share of queries that are right before and after an attack."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial

import numpy as np
from torch import Tensor

from fewshot_cert.errors import InputError
from fewshot_cert.evaluation.attacks import Attacker, Effort
from fewshot_cert.evaluation.judge import ABSTAINED, CHANGED, HELD, Judge, certified
from fewshot_cert.evaluation.row_shares import share
from fewshot_cert.evaluation.tasks import (
    Json,
    Query,
    Task,
    all_rows,
    grouped,
    shared,
    smoothed_classifier,
)
from fewshot_cert.smoothing.classifier import SmoothedClassifier
from fewshot_cert.smoothing.goal import DEFAULT_ALPHA, DEFAULT_N
from fewshot_cert.smoothing.margins import Label
from fewshot_cert.smoothing.requirements import checked_radii, require_counts

ATTACKS = ("random", "fgsm", "pgd", "strong_pgd")
_RADII_IN_SIGMAS = (0.5, 1, 2, 4)
_CURVE_POINTS = 101


@dataclass(frozen=True)
class AttackOptions:
    radii: Sequence[float] | None = None  # None: σ/2, σ, 2σ and 4σ
    methods: Sequence[str] = ATTACKS  # `random` is on the plain model, the rest on the smoothed one
    effort: Effort = field(default_factory=Effort)
    judge_samples: int = 2000  # where the judge of an attacked image abstains

    def __post_init__(self) -> None:
        object.__setattr__(self, "radii", checked_radii(self.radii))
        names = list(self.methods) if isinstance(self.methods, list | tuple) else [self.methods]
        if not names or any(name not in ATTACKS for name in names):
            raise InputError(f"`methods` must be some of {', '.join(ATTACKS)}, got {names!r}")
        object.__setattr__(self, "methods", tuple(name for name in ATTACKS if name in names))
        require_counts(1, judge_samples=self.judge_samples)


def robust_accuracy(
    tasks: Iterable[Task[SmoothedClassifier]],
    options: AttackOptions | None = None,
    *,
    alpha: float = DEFAULT_ALPHA,
    n: int = DEFAULT_N,
    seed: int | None = None,
    progress: bool = True,
) -> Json:
    """Attack every query that is right. Gives what `summarise_attacks` does.

    `alpha` and `n` are for the tasks that bring no certificates.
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
        outcomes = {}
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
        "options": asdict(options) | spelled_out,
        "results": results,
        "rows": [row for group in groups for row in group],
    }


def _plain_label(classifier: SmoothedClassifier, image: Tensor) -> Label:
    return classifier.linear_head().best_label(classifier.sampler.clean(image[None])[0])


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
    judge = Judge(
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

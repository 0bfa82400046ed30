"""The randomized classifier's risk, its risk under attack, and the bounds on that."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial

import torch

from fewshot_cert.bounds.generalisation import greedy_cover
from fewshot_cert.evaluation.attacks import Attacker, Effort
from fewshot_cert.evaluation.risk_bounds import generalisation, measured_risk, risk_curves
from fewshot_cert.evaluation.tasks import Json, Task, all_rows, grouped, shared
from fewshot_cert.smoothing.classifier import SmoothedClassifier
from fewshot_cert.smoothing.goal import DEFAULT_ALPHA, DEFAULT_N, Goal
from fewshot_cert.smoothing.images import unit_pixels
from fewshot_cert.smoothing.noise import derived_seed
from fewshot_cert.smoothing.randomized import RandomizedClassifier
from fewshot_cert.smoothing.requirements import checked_radii, require_counts

RiskTask = Task[SmoothedClassifier | RandomizedClassifier]

_RADII_IN_SIGMAS = (0.25, 0.5, 1, 2)
_CURVE_POINTS = 50


@dataclass(frozen=True)
class RiskOptions:
    radii: Sequence[float] | None = None  # None: σ/4, σ/2, σ and 2σ
    effort: Effort = field(default_factory=lambda: Effort(final_steps=6, restarts=0))
    judge_samples: int = 250  # draws at each attacked image

    def __post_init__(self) -> None:
        object.__setattr__(self, "radii", checked_radii(self.radii))
        require_counts(1, judge_samples=self.judge_samples)


def randomized_risk(
    tasks: Iterable[RiskTask],
    options: RiskOptions | None = None,
    *,
    alpha: float = DEFAULT_ALPHA,
    n: int = DEFAULT_N,
    seed: int | None = None,
    progress: bool = True,
) -> Json:
    """Draw labels at every query, clean and attacked. Gives what `summarise_risk` does."""
    options = options or RiskOptions()
    Goal(alpha, n)  # checks them before the long work
    step = partial(risk_rows, options=options, n=n, seed=seed)
    rows = all_rows(tasks, step, "measuring the risk", progress=progress)
    return summarise_risk(rows, options, alpha=alpha)


def risk_rows(task: RiskTask, options: RiskOptions, *, n: int, seed: int | None) -> Iterator[Json]:
    """A row for each query. A SmoothedClassifier only lends its base classifier and σ."""
    classifier = task.classifier
    if isinstance(classifier, SmoothedClassifier):
        classifier = RandomizedClassifier(classifier, progress=False)
    radii = list(options.radii or (classifier.sigma * each for each in _RADII_IN_SIGMAS))
    labels = classifier.head_for(task.images[0]).labels
    points = unit_pixels(task.images).flatten(1).cpu().double().numpy()
    covers = [greedy_cover(points, radius) for radius in radii]
    for index, query in enumerate(task.queries(labels, "risk", seed)):
        _, clean = classifier.count_labels(query.image[None], n=n, seed=query.seed)
        attacker = Attacker(
            classifier, query.image, query.label, effort=options.effort, seed=query.seed
        )
        _, attacked = classifier.count_labels(
            torch.stack([attacker.strong_pgd(radius) for radius in radii]),
            n=options.judge_samples,
            seed=derived_seed(query.seed, "judge"),
        )
        truth = labels.index(query.label)
        yield query.identity | {
            "n": int(n),
            "radii": radii,
            "counts": clean[0].tolist(),
            "true_class": truth,
            "errors": int(n - clean[0, truth]),
            "attacked_errors": (options.judge_samples - attacked[:, truth]).tolist(),
            "cover_centre": [bool(centres[index]) for centres in covers],
        }


def summarise_risk(rows: Iterable[Json], options: RiskOptions, *, alpha: float) -> Json:
    """The report. With probability 1 − alpha, all its bounds on these queries hold at once.

    `at_radii` goes with `attacked_risk` and `generalisation`; `curves` is the same on a fine grid.
    """
    alpha = Goal(alpha).alpha
    (queries,) = grouped(rows)
    facts = shared(queries, "sigma", "n", "radii")
    radii = facts["radii"]
    grid = [radii[-1] * step / _CURVE_POINTS for step in range(_CURVE_POINTS + 1)]
    at_radii = risk_curves(queries, radii, alpha)
    attacked = zip(*(row["attacked_errors"] for row in queries), strict=True)
    return facts | {
        "options": asdict(options) | {"radii": radii},
        "alpha": alpha,
        "queries": len(queries),
        "risk": measured_risk([row["errors"] for row in queries], facts["n"]),
        "attacked_risk": [measured_risk(errors, options.judge_samples) for errors in attacked],
        "at_radii": at_radii,
        "curves": risk_curves(queries, grid, alpha),
        "generalisation": generalisation(grouped(queries, "episode"), at_radii, alpha),
        "rows": queries,
    }

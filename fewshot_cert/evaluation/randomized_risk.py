"""The randomized classifier's risk, its risk under attack, and the bounds on that."""

from collections.abc import Iterable, Iterator
from functools import partial

import torch

from fewshot_cert.bounds.randomized import greedy_cover
from fewshot_cert.defaults import configured
from fewshot_cert.evaluation.attacks import AttackBudget, Attacker, AttackRadii
from fewshot_cert.evaluation.risk_bounds import generalisation, measured_risk, risk_curves
from fewshot_cert.evaluation.tasks import Json, Task, all_rows, grouped, shared
from fewshot_cert.smoothing.classifier import SmoothedClassifier
from fewshot_cert.smoothing.images import unit_pixels
from fewshot_cert.smoothing.noise import derived_seed
from fewshot_cert.smoothing.randomized import RandomizedClassifier
from fewshot_cert.smoothing.stopping import DEFAULT_ALPHA, DEFAULT_N, StoppingRule
from fewshot_cert.validation import Count, Options, Probability, checked

RiskTask = Task[SmoothedClassifier | RandomizedClassifier]

_RADII_IN_SIGMAS = (0.25, 0.5, 1, 2)
_DEFAULTS = configured("analysis/randomized")
_CURVE_POINTS = 50


class RiskOptions(Options):
    """`conf/analysis/randomized.yaml` explains each setting."""

    radii: AttackRadii | None = _DEFAULTS["radii"]
    effort: AttackBudget = AttackBudget(**_DEFAULTS["effort"])
    judge_samples: Count = _DEFAULTS["judge_samples"]


def randomized_risk(
    tasks: Iterable[RiskTask],
    options: RiskOptions | None = None,
    *,
    alpha: float = DEFAULT_ALPHA,
    n: int = DEFAULT_N,
    seed: int | None = None,
    progress: bool = True,
) -> Json:
    """Measure how often one noisy draw gives a wrong label, on clean and on attacked queries.

    Args:
        tasks: classifiers with their queries.
        alpha: the chance that any of the bounds is wrong.
        n: draws at each clean query.

    Returns:
        What `randomized.json` holds: the `risk`, the `attacked_risk`, and the bounds `at_radii`.

    Example:
        >>> task = Task(classifier, images[:1], ["otter"])
        >>> found = randomized_risk([task], RiskOptions(radii=0.1))
        >>> found["risk"]["value"] < 0.5
        True
    """
    options = options or RiskOptions()
    StoppingRule(alpha=alpha, n=n)  # checks them before the long work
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
    alpha = checked("alpha", alpha, Probability)
    (queries,) = grouped(rows)
    facts = shared(queries, "sigma", "n", "radii")
    radii = facts["radii"]
    grid = [radii[-1] * step / _CURVE_POINTS for step in range(_CURVE_POINTS + 1)]
    at_radii = risk_curves(queries, radii, alpha)
    attacked = zip(*(row["attacked_errors"] for row in queries), strict=True)
    return facts | {
        "options": options.model_dump() | {"radii": radii},
        "alpha": alpha,
        "queries": len(queries),
        "risk": measured_risk([row["errors"] for row in queries], facts["n"]),
        "attacked_risk": [measured_risk(errors, options.judge_samples) for errors in attacked],
        "at_radii": at_radii,
        "curves": risk_curves(queries, grid, alpha),
        "generalisation": generalisation(grouped(queries, "episode"), at_radii, alpha),
        "rows": queries,
    }

"""The audit: attack each certificate just inside its radius, then find where the label changes."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from functools import partial

import numpy as np
from scipy.stats import binom

from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.errors import InputError
from fewshot_cert.evaluation.attacks import Attacker, Effort
from fewshot_cert.evaluation.judge import ABSTAINED, Judge, certified
from fewshot_cert.evaluation.nearest_change import Change, ChangeSearch
from fewshot_cert.evaluation.pictures import packed
from fewshot_cert.evaluation.tasks import (
    Json,
    Query,
    Task,
    all_rows,
    grouped,
    shared,
    smoothed_classifier,
)
from fewshot_cert.smoothing.arguments import is_number
from fewshot_cert.smoothing.classifier import SmoothedClassifier
from fewshot_cert.smoothing.goal import DEFAULT_ALPHA, DEFAULT_N
from fewshot_cert.smoothing.margins import Label
from fewshot_cert.smoothing.noise import NoiseStream, derived_seed
from fewshot_cert.smoothing.requirements import require_counts

_FALSE_ALARM = 1e-3  # the chance that sound certificates fail the audit, all bounds together
_JUST_INSIDE = 0.999
_JUDGE_SHARE = 0.5  # of α, for all the rulings on one query


@dataclass(frozen=True)
class AuditOptions:
    effort: Effort = field(default_factory=Effort)
    judge_samples: int = 2000  # where the judge of an attacked image abstains
    searched_episodes: int | None = None  # if set, only episodes numbered below it search outward
    bisections: int = 5  # of the search, once it has changed the label
    examples: int = 4  # to keep pictures of, for each bound
    inflation: float = 1.0  # multiplies every radius: above 1, it tests the audit itself

    def __post_init__(self) -> None:
        require_counts(1, judge_samples=self.judge_samples)
        require_counts(0, bisections=self.bisections, examples=self.examples)
        if self.searched_episodes is not None:
            require_counts(0, searched_episodes=self.searched_episodes)
        if not (is_number(self.inflation) and self.inflation >= 1):
            raise InputError(f"`inflation` must be a number from 1, got {self.inflation!r}")


def audit(
    tasks: Iterable[Task[SmoothedClassifier]],
    options: AuditOptions | None = None,
    *,
    alpha: float = DEFAULT_ALPHA,
    n: int = DEFAULT_N,
    seed: int | None = None,
    progress: bool = True,
) -> Json:
    """Try to break each query's certificate. Gives what `summarise_audit` does.

    `alpha` and `n` are for the tasks that bring no certificates.
    """
    options = options or AuditOptions()
    step = partial(audit_rows, options=options, alpha=alpha, n=n, seed=seed)
    return summarise_audit(all_rows(tasks, step, "auditing", progress=progress), options)


def audit_rows(
    task: Task[SmoothedClassifier], options: AuditOptions, *, alpha: float, n: int, seed: int | None
) -> Iterator[Json]:
    """A row for each query. A certificate is attacked whether or not its label is the true one."""
    classifier = smoothed_classifier(task)
    searched = options.searched_episodes is None or task.episode < options.searched_episodes
    # The first episodes give enough examples, but a broken certificate is one wherever it is.
    early = options.examples if task.episode < options.examples else 0
    pictures_left = {False: early, True: early or min(options.examples, 1)}
    for query in task.queries(classifier.labels, "audit", seed):
        certificate = certified(classifier, query, alpha=alpha, n=n)
        label, radius = certificate.label, options.inflation * certificate.radius
        inside, change = None, None
        if label is not None:
            search = _search(classifier, query, label, options, certificate.alpha)
            inside = search.attack(_JUST_INSIDE * radius)
            if searched:
                search.outward(radius, max(2 * radius, classifier.sigma), options.bisections)
            change = search.nearest
        broken = change is not None and change.distance <= radius
        row = query.tested(certificate) | {
            # Certificates that were made elsewhere may share an image's draws, and fail together.
            "draws": fingerprint([query.image if query.certificate else query.seed]),
            "prediction": label,
            "radius": radius,
            "inside": inside,
            "searched": bool(searched) and label is not None,
            "attack_radius": change.distance if change else None,
            "attack_label": change.label if change else None,
            "broken": broken,
        }
        if change and pictures_left[broken]:
            row["pictures"] = _pictures(query, change, classifier.sigma)
            pictures_left[broken] -= 1
        yield row


def summarise_audit(rows: Iterable[Json], options: AuditOptions) -> Json:
    """One result for each bound, and whether all `passed`. Only `examples` holds any pixels."""
    groups = grouped(rows, "rule", "bound")
    results = [_result(group, _FALSE_ALARM / len(groups)) for group in groups]
    return {
        "options": asdict(options),
        "passed": all(result["passed"] for result in results),
        "results": results,
        "examples": [row for group in groups for row in _examples(group)[: options.examples]],
        "rows": [{k: v for k, v in r.items() if k != "pictures"} for g in groups for r in g],
    }


def explained_breaks(images: int, alpha: float, false_alarm: float) -> int:
    """The most images at which a sound certifier and an honest judge break any, but rarely.

    `alpha` is the sum over an image's queries, those that abstain too, on average. Where the sums
    differ, the count has lighter tails than this binomial (Hoeffding 1956).
    """
    return int(binom.isf(false_alarm, images, min(1.0, (1 + _JUDGE_SHARE) * alpha)))


def _search(
    classifier: SmoothedClassifier, query: Query, label: Label, options: AuditOptions, alpha: float
) -> ChangeSearch:
    level = _JUDGE_SHARE * alpha / (1 + ChangeSearch.most_rulings(options.bisections))
    return ChangeSearch(
        query.image,
        Attacker(classifier, query.image, label, effort=options.effort, seed=query.seed),
        Judge(classifier, label, alpha=level, samples=options.judge_samples, seed=query.seed),
    )


def _pictures(query: Query, change: Change, sigma: float) -> Json:
    noise = NoiseStream(derived_seed(query.seed, "picture"), query.image.shape, query.image.device)
    noisy = noise.add_to(query.image, sigma, 0, 1)[0]
    return {"clean": packed(query.image), "noisy": packed(noisy), "attacked": packed(change.image)}


def _examples(rows: list[Json]) -> list[Json]:
    """Broken certificates first, then right labels, and from as many episodes as there are."""
    pictured = [row for row in rows if "pictures" in row]
    return sorted(
        pictured, key=lambda r: (not r["broken"], r["prediction"] != r["label"], r["query"])
    )


def _result(rows: list[Json], false_alarm: float) -> Json:
    facts = shared(rows, "rule", "bound", "sigma", "alpha")
    broken = [row["draws"] for row in rows if row["broken"]]
    images = len({row["draws"] for row in rows})
    explained = explained_breaks(images, facts["alpha"] * len(rows) / images, false_alarm)
    pairs = [
        [row["radius"], row["attack_radius"]]
        for row in rows
        if row["searched"] and row["attack_radius"] is not None
    ]
    ratios = [radius / attack for radius, attack in pairs if attack > 0]
    return facts | {
        "queries": len(rows),
        "certificates": sum(row["prediction"] is not None for row in rows),
        "broken": len(broken),
        "broken_images": len(set(broken)),
        "explained": explained,
        "passed": len(set(broken)) <= explained,
        "abstained_inside": sum(row["inside"] == ABSTAINED for row in rows),
        "searched": sum(row["searched"] for row in rows),
        "radius_pairs": pairs,  # (certified, attack's), where the search changed the label
        "ratio_quartiles": np.quantile(ratios, [0.25, 0.5, 0.75]).tolist() if ratios else None,
    }

"""The audit: attack each certificate just inside its radius, then find where the label changes."""

import base64
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from scipy.stats import binom
from torch import Tensor

from fewshot_cert.defaults import configured
from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.evaluation.attacks import AttackBudget, Attacker
from fewshot_cert.evaluation.pgd import diameter
from fewshot_cert.evaluation.predictor import ABSTAINED, CHANGED, MonteCarloPredictor, certified
from fewshot_cert.evaluation.recount import RECOUNTED_BOUNDS
from fewshot_cert.evaluation.tasks import (
    Json,
    Query,
    Task,
    all_rows,
    grouped,
    shared,
    smoothed_classifier,
)
from fewshot_cert.smoothing.certificate import Certificate
from fewshot_cert.smoothing.classifier import SmoothedClassifier
from fewshot_cert.smoothing.fitted import UNKNOWN, Answer, Label, TrimmedHead
from fewshot_cert.smoothing.noise import NoiseStream, derived_seed
from fewshot_cert.smoothing.stopping import DEFAULT_ALPHA, DEFAULT_N
from fewshot_cert.validation import Count, Natural, Number, Options

_DEFAULTS = configured("analysis/audit")
_DOUBLINGS = 8
_POISON_DRAWS = 32  # that find where the query embeds
_FALSE_ALARM = 1e-3  # the chance that sound certificates fail the audit, all bounds together
_JUST_INSIDE = 0.999
_RECOUNTS = 0, 0.5, 0.8  # shares of the way to the attacked image
_JUDGE_SHARE = 0.5  # of α, for all the rulings on one query


@dataclass(frozen=True)
class Change:
    image: Tensor
    label: Answer | None
    distance: float


class ChangeSearch:
    """Keeps the nearest change of label that the judge has confirmed."""

    def __init__(self, image: Tensor, attacker: Attacker, judge: MonteCarloPredictor) -> None:
        self._image, self._attacker, self._judge = image, attacker, judge
        self.nearest: Change | None = None
        self._attacked = image

    @staticmethod
    def most_rulings(bisections: int) -> int:
        """Of one call to `outward`."""
        return _DOUBLINGS + bisections

    def attack(self, radius: float) -> str:
        """The judge's ruling on strong PGD at this radius."""
        self._attacked = self._attacker.strong_pgd(radius).to(self._image.device)
        return self._try(self._attacked)

    def is_overstated(self, radius: float) -> bool:
        """Whether recounts on the way to the last attacked image refute what is left of it."""
        images = (self._image.lerp(self._attacked, share).clamp(0, 1) for share in _RECOUNTS)
        return any(self._judge.refutes(each, radius - self._distance(each)) for each in images)

    def outward(self, failed: float, first: float, bisections: int) -> None:
        """Double the radius from `first` until the label changes, then close in on `failed`."""
        radius = first
        for _ in range(_DOUBLINGS):
            if self.nearest or failed >= diameter(self._image):
                break
            if self.attack(radius) != CHANGED:
                failed, radius = radius, 2 * radius
        for step in range(bisections):
            if not (self.nearest and self.nearest.distance):
                return
            failed = failed if failed < self.nearest.distance else 0.0
            middle = (failed + self.nearest.distance) / 2
            # The best direction hardly turns once the bracket is narrow, so it is only shortened.
            if step < 2:
                outcome = self.attack(middle)
            else:
                shorter = torch.lerp(
                    self._image, self.nearest.image, middle / self.nearest.distance
                )
                outcome = self._try(shorter.clamp(0, 1))
            if outcome != CHANGED:
                failed = middle

    def _try(self, image: Tensor) -> str:
        outcome, label = self._judge.rule(image)
        distance = self._distance(image)
        if outcome == CHANGED and (self.nearest is None or distance < self.nearest.distance):
            self.nearest = Change(image, label, distance)
        return outcome

    def _distance(self, image: Tensor) -> float:
        return torch.dist(image.cpu().double(), self._image.cpu().double()).item()


class AuditOptions(Options):
    """`conf/analysis/audit.yaml` explains each setting."""

    effort: AttackBudget = AttackBudget(**_DEFAULTS["effort"])
    judge_samples: Count = _DEFAULTS["judge_samples"]
    searched_episodes: Natural | None = _DEFAULTS["searched_episodes"]
    bisections: Natural = _DEFAULTS["bisections"]
    examples: Natural = _DEFAULTS["examples"]
    inflation: Annotated[Number, Field(ge=1)] = _DEFAULTS["inflation"]


def audit(
    tasks: Iterable[Task[SmoothedClassifier]],
    options: AuditOptions | None = None,
    *,
    alpha: float = DEFAULT_ALPHA,
    n: int = DEFAULT_N,
    seed: int | None = None,
    progress: bool = True,
) -> Json:
    """Try to break each query's certificate, by attacking just inside its radius.

    Args:
        tasks: classifiers with their queries.
        alpha, n: for the tasks that bring no certificates.

    Returns:
        What `audit.json` holds: whether it `passed`, `results` for each bound, and `rows`.

    Example:
        >>> audit([Task(classifier, images[:1], ["otter"])], AuditOptions(bisections=0))["passed"]
        True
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
        inside, change, overstated = None, None, False
        if label is not None:
            search = _search(classifier, query, certificate, options)
            if certificate.poisoned:
                search.attack(0)  # the supports alone
            inside = search.attack(_JUST_INSIDE * radius)
            if certificate.bound in RECOUNTED_BOUNDS and not certificate.poisoned:
                overstated = search.is_overstated(radius)
            if searched:
                search.outward(radius, max(2 * radius, classifier.sigma), options.bisections)
            change = search.nearest
        broken = change is not None and change.distance <= radius
        row = query.tested(certificate) | {
            # Certificates that were made elsewhere may share an image's draws, and fail together.
            "draws": fingerprint([query.image if query.certificate else query.seed]),
            "prediction": _named(label),
            "radius": radius,
            "inside": inside,
            "searched": bool(searched) and label is not None,
            "attack_radius": change.distance if change else None,
            "attack_label": _named(change.label) if change else None,
            "broken": broken,
            "overstated": overstated and not broken,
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
        "options": options.model_dump(),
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
    classifier: SmoothedClassifier, query: Query, certificate: Certificate, options: AuditOptions
) -> ChangeSearch:
    rulings = 1 + bool(certificate.poisoned) + len(_RECOUNTS)
    rulings += ChangeSearch.most_rulings(options.bisections)
    level, label = _JUDGE_SHARE * certificate.alpha / rulings, certificate.label
    head = classifier.support.fitted(certificate.threshold)
    assert label is not None
    if certificate.poisoned:
        assert isinstance(head, TrimmedHead)
        draws = classifier.sampler.noisy(query.image, seed=derived_seed(query.seed, "poison"))
        head = poisoned_against(head, certificate, draws(0, _POISON_DRAWS).mean(dim=0).cpu())
    both: dict[str, Any] = {"head": head, "seed": query.seed}
    return ChangeSearch(
        query.image,
        Attacker(classifier, query.image, label, effort=options.effort, **both),
        MonteCarloPredictor(classifier, label, alpha=level, samples=options.judge_samples, **both),
    )


def poisoned_against(head: TrimmedHead, certificate: Certificate, query: Tensor) -> TrimmedHead:
    """The head after the worst swap of embeddings, which no swap of images can outdo at the query.

    The winner's nearest supports point away from the query, and its rivals' furthest point at it.
    """
    supports, cosines = head.supports.clone(), head.supports @ query
    own = [k for k, label in enumerate(head.labels) if label == certificate.label]
    best_first = (-head.class_scores(head.scores(query[None])[:, 0].numpy())).argsort().tolist()
    rivals, most = [k for k in best_first if k not in own], certificate.poisoned
    budgets = dict.fromkeys(own + rivals, most)
    if certificate.poisoned_in_all:
        on_winner = (most // 2 if rivals else most) * len(own)
        budgets = dict.fromkeys(own, on_winner) | dict.fromkeys(rivals[:1], most - on_winner)
    for k, budget in budgets.items():
        sign, rows = -1 if k in own else 1, (head.classes == k).nonzero().flatten()
        supports[rows[(sign * cosines[rows]).argsort()[:budget]]] = sign * query
    return TrimmedHead(
        supports, head.classes, head.labels, trim=head.trim, threshold=head.threshold
    )


def _named(label: Answer | None) -> Label | None:
    return repr(label) if label is UNKNOWN else label


def _pictures(query: Query, change: Change, sigma: float) -> Json:
    noise = NoiseStream(derived_seed(query.seed, "picture"), query.image.shape, query.image.device)
    noisy = noise.add_to(query.image, sigma, 0, 1)[0]
    return {
        "clean": packed_picture(query.image),
        "noisy": packed_picture(noisy),
        "attacked": packed_picture(change.image),
    }


def _examples(rows: list[Json]) -> list[Json]:
    """Broken certificates first, then right labels, and from as many episodes as there are."""
    pictured = [row for row in rows if "pictures" in row]
    return sorted(
        pictured, key=lambda r: (not r["broken"], r["prediction"] != r["label"], r["query"])
    )


def _result(rows: list[Json], false_alarm: float) -> Json:
    facts = shared(rows, "rule", "bound", "sigma", "alpha")
    faulty = [row["draws"] for row in rows if row["broken"] or row.get("overstated")]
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
        "broken": (broken := sum(row["broken"] for row in rows)),
        "overstated": len(faulty) - broken,
        "broken_images": len(set(faulty)),
        "explained": explained,
        "passed": len(set(faulty)) <= explained,
        "abstained_inside": sum(row["inside"] == ABSTAINED for row in rows),
        "searched": sum(row["searched"] for row in rows),
        "radius_pairs": pairs,  # (certified, attack's), where the search changed the label
        "ratio_quartiles": np.quantile(ratios, [0.25, 0.5, 0.75]).tolist() if ratios else None,
    }


def packed_picture(image: Tensor) -> Json:
    pixels = (255 * image.clamp(0, 1)).round().byte().cpu().numpy()
    return {"shape": list(pixels.shape), "pixels": base64.b64encode(pixels.tobytes()).decode()}


def unpacked_picture(picture: Json) -> NDArray[np.uint8]:
    """Of shape (C, H, W)."""
    return np.frombuffer(base64.b64decode(picture["pixels"]), np.uint8).reshape(picture["shape"])

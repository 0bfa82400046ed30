"""What the analyses of a classifier take and give, which is a row for each query."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from fewshot_cert.errors import InputError
from fewshot_cert.progress import progress_bar
from fewshot_cert.protocol.intervals import Clusters
from fewshot_cert.smoothing.certificate import Certificate
from fewshot_cert.smoothing.classifier import SmoothedClassifier
from fewshot_cert.smoothing.fitted import Label
from fewshot_cert.smoothing.images import checked_images, unit_pixels
from fewshot_cert.smoothing.noise import derived_seed, seed_or_entropy
from fewshot_cert.smoothing.randomized import RandomizedClassifier
from fewshot_cert.smoothing.support import plain_labels
from fewshot_cert.validation import Natural, checked

Json = dict[str, Any]
Classifier = TypeVar("Classifier", bound=SmoothedClassifier | RandomizedClassifier, covariant=True)


@dataclass(frozen=True)
class Query:
    image: Tensor  # float, (C, H, W)
    label: Label
    seed: int  # its own, so that no two queries share noise, even if they are one image
    certificate: Certificate | None
    identity: Json  # how its row starts

    def tested(self, certificate: Certificate) -> Json:
        """How its row starts in an analysis of this certificate."""
        return self.identity | {
            "rule": certificate.rule,
            "bound": certificate.bound,
            "alpha": certificate.alpha,
        }


@dataclass(frozen=True, eq=False)
class Task(Generic[Classifier]):
    """One episode: a classifier, and queries (N, C, H, W) with their true labels."""

    classifier: Classifier
    images: Tensor
    labels: Sequence[Label]
    _: KW_ONLY
    episode: int = 0  # keys the noise, so each episode needs a number of its own
    names: Sequence[str] | None = None
    certificates: Sequence[Certificate] | None = None  # to test; without them, new ones are made

    def __post_init__(self) -> None:
        checked("episode", self.episode, Natural)
        if not isinstance(self.classifier, SmoothedClassifier | RandomizedClassifier):
            raise InputError(
                "a task needs a SmoothedClassifier or a RandomizedClassifier, got "
                f"{type(self.classifier).__name__}"
            )
        object.__setattr__(self, "images", checked_images(self.images, self.classifier.image_shape))
        object.__setattr__(self, "labels", plain_labels(self.labels))
        if not len(self.images):
            raise InputError("a task needs at least one image")
        for name in ("labels", "names", "certificates"):
            if (given := getattr(self, name)) is not None and len(given) != len(self.images):
                raise InputError(f"{len(self.images)} images need as many {name}, got {len(given)}")
        own = (getattr(self.classifier, "rule", None), self.classifier.sigma)
        if any((each.rule, each.sigma) != own for each in self.certificates or ()):
            raise InputError("the certificates are about another rule or σ than the classifier's")

    def queries(self, classes: Sequence[Label], purpose: str, seed: int | None) -> Iterator[Query]:
        if unknown := [label for label in self.labels if label not in classes]:
            raise InputError(
                f"a query of episode {self.episode} has the label {unknown[0]!r}, which its "
                f"classifier lacks: choose from {tuple(classes)}"
            )
        seed, episode = seed_or_entropy(seed), int(self.episode)
        for index, (image, label) in enumerate(zip(self.images, self.labels, strict=True)):
            name = f"{episode}/{index}" if self.names is None else str(self.names[index])
            identity: Json = {"episode": episode, "query": index, "image": name}
            identity |= {"label": label, "sigma": self.classifier.sigma}
            key = derived_seed(seed, purpose, episode, index)
            certificate = self.certificates[index] if self.certificates else None
            yield Query(unit_pixels(image), label, key, certificate, identity)


def smoothed_classifier(task: Task[SmoothedClassifier]) -> SmoothedClassifier:
    if not isinstance(task.classifier, SmoothedClassifier):
        raise InputError("a RandomizedClassifier has no certificates: use `randomized_risk`")
    return task.classifier


def all_rows(
    tasks: Iterable[Task[Classifier]],
    step: Callable[[Task[Classifier]], Iterable[Json]],
    description: str,
    *,
    progress: bool,
) -> list[Json]:
    if isinstance(tasks, Task):
        raise InputError("give a list of tasks: for one, pass [task]")
    rows = []
    total = sum(len(task.images) for task in tasks) if isinstance(tasks, Sequence) else None
    with progress_bar(description, total, shown=progress) as bar:
        for row in (row for task in tasks for row in step(task)):
            rows.append(row)
            bar.update()
    return rows


def grouped(rows: Iterable[Json], *keys: str) -> list[list[Json]]:
    """The rows that agree on the keys. Neither order depends on the order in which they came."""
    groups: dict[tuple[Any, ...], list[Json]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row["episode"], row["query"])):
        groups[tuple(row[key] for key in keys)].append(row)
    if not groups:
        raise InputError("there are no queries to summarise: give at least one task")
    for group in groups.values():
        if len({(row["episode"], row["query"]) for row in group}) < len(group):
            raise InputError("two tasks have one `episode`, and so share noise: number them apart")
    return [groups[key] for key in sorted(groups)]


def shared(rows: Sequence[Json], *keys: str) -> Json:
    """The values of these keys, which must be the same in every row."""
    for key in keys:
        if any(row[key] != rows[0][key] for row in rows):
            raise InputError(f"the tasks differ in `{key}`: summarise each kind by itself")
    return {key: rows[0][key] for key in keys}


def share(rows: Sequence[Json], hits: ArrayLike) -> Json:
    """With one episode, the interval is about that classifier alone."""
    episodes = [row["episode"] for row in rows]
    units = episodes if len(set(episodes)) > 1 else [row["query"] for row in rows]
    return asdict(Clusters(units, [row["image"] for row in rows]).share(np.asarray(hits)))

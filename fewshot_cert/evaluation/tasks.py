"""What the analyses of a classifier take and give, and the checks on their settings."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from torch import Tensor

from fewshot_cert.errors import InputError
from fewshot_cert.progress import progress_bar
from fewshot_cert.smoothing.classifier import SmoothedClassifier
from fewshot_cert.smoothing.images import checked_images, unit_pixels
from fewshot_cert.smoothing.margins import Label
from fewshot_cert.smoothing.noise import derived_seed, seed_or_entropy
from fewshot_cert.smoothing.randomized import RandomizedClassifier
from fewshot_cert.smoothing.requirements import require_counts

Json = dict[str, Any]
Classifier = TypeVar("Classifier", bound=SmoothedClassifier | RandomizedClassifier, covariant=True)


@dataclass(frozen=True)
class Query:
    image: Tensor  # float, (C, H, W)
    label: Label
    seed: int  # its own, so that no two queries share noise, even if they are one image
    identity: Json  # how its row starts


@dataclass(frozen=True, eq=False)
class Task(Generic[Classifier]):
    """One episode: a classifier, and queries (N, C, H, W) with their true labels and names."""

    episode: int  # keys the noise, so each episode needs a number of its own
    classifier: Classifier
    images: Tensor
    labels: Sequence[Label]
    names: Sequence[str]

    def __post_init__(self) -> None:
        require_counts(0, episode=self.episode)
        object.__setattr__(self, "images", checked_images(self.images, None))
        labels = [x.item() if isinstance(x, Tensor | np.generic) else x for x in self.labels]
        object.__setattr__(self, "labels", labels)
        if not len(self.images) == len(labels) == len(self.names) > 0:
            raise InputError(
                "a task needs at least one image, and a label and a name for each, but got "
                f"{len(self.images)} images, {len(labels)} labels and {len(self.names)} names"
            )

    def queries(self, classes: Sequence[Label], purpose: str, seed: int | None) -> Iterator[Query]:
        if unknown := [label for label in self.labels if label not in classes]:
            raise InputError(
                f"a query of episode {self.episode} has the label {unknown[0]!r}, which its "
                f"classifier lacks: choose from {tuple(classes)}"
            )
        seed, episode = seed_or_entropy(seed), int(self.episode)
        for index, (image, label) in enumerate(zip(self.images, self.labels, strict=True)):
            identity: Json = {"episode": episode, "query": index, "image": str(self.names[index])}
            identity |= {"label": label, "sigma": self.classifier.sigma}
            key = derived_seed(seed, purpose, episode, index)
            yield Query(unit_pixels(image), label, key, identity)


def all_rows(
    tasks: Iterable[Task[Classifier]],
    step: Callable[[Task[Classifier]], list[Json]],
    description: str,
    *,
    progress: bool,
) -> list[Json]:
    rows: list[Json] = []
    total = len(tasks) if isinstance(tasks, Sequence) else None
    with progress_bar(description, total, shown=progress) as bar:
        for task in tasks:
            rows += step(task)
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

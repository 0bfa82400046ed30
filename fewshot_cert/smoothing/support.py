"""The enrolled examples, as embeddings, and the head that they give."""

import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewshot_cert.errors import InputError
from fewshot_cert.smoothing.heads import HEADS, Head, head_named
from fewshot_cert.smoothing.margins import Label, LinearHead
from fewshot_cert.smoothing.stopping import require_within_limits
from fewshot_cert.validation import OWN_PART, part_name


class SupportSet:
    """Threads may share it. One that needs several of its parts to agree holds `lock`."""

    def __init__(self, head: str | Head, *, loaded: bool = False) -> None:
        """A `loaded` set has its fitted head, and so can do without the user's function."""
        self.head_name = next((k for k, v in HEADS.items() if v is head), None) or part_name(head)
        self._head_given = head
        if not (loaded and self.head_name.startswith(OWN_PART)):
            head_named(head)
        self.labels: list[Label] = []  # one for each embedding
        self.classes: dict[Label, None] = {}  # in the order in which they were first enrolled
        self.fixed = False  # whether the head was fitted elsewhere
        self._blocks: list[Tensor] = []
        self._head: LinearHead | None = None

    lock = threading.RLock()  # one for all, so that a classifier can still be copied

    def embeddings(self) -> Tensor:
        return torch.cat(self._blocks) if self._blocks else torch.empty(0, 0, dtype=torch.float64)

    def require_room(self, labels: Iterable[Label]) -> None:
        self._require_changeable()
        new = {label for label in labels if label not in self.classes}
        require_within_limits(classes=len(self.classes) + len(new))

    def require_dimension(self, dimension: int) -> None:
        if self._blocks and dimension != self._blocks[0].shape[1]:
            raise InputError(
                f"the encoder gives vectors of dimension {dimension}, but the "
                f"prototypes have dimension {self._blocks[0].shape[1]}"
            )

    def add(self, embeddings: Tensor, labels: Sequence[Label]) -> None:
        with self.lock:
            self.require_room(labels)
            self.require_dimension(embeddings.shape[1])
            if labels:
                self._blocks.append(embeddings)
                self.labels += labels
                self.classes |= dict.fromkeys(labels)
                self._head = None

    def remove(self, label: Label) -> None:
        with self.lock:
            self._require_changeable()
            if label not in self.classes:
                raise InputError(f"there is no class {label!r} to remove: `labels` lists them")
            kept = [row for row, other in enumerate(self.labels) if other != label]
            self._blocks = [self.embeddings()[kept]] if kept else []
            self.labels = [self.labels[row] for row in kept]
            del self.classes[label]
            self._head = None

    def use_head(self, weights: Tensor, biases: Tensor, *, fixed: bool) -> None:
        """Take a head for these classes in place of fitting one."""
        self._head, self.fixed = LinearHead(weights, biases, list(self.classes)), fixed

    def head(self) -> LinearHead:
        with self.lock:
            if len(self.classes) < 2:
                raise InputError(
                    f"classifying needs at least two classes, but there are {len(self.classes)}: "
                    "`enroll` more"
                )
            if self._head is None:
                indices = {label: index for index, label in enumerate(self.classes)}
                classes = torch.tensor([indices[label] for label in self.labels])
                fitted = head_named(self._head_given)(self.embeddings(), classes)
                self._head = LinearHead(*fitted, list(indices))
            return self._head

    def _require_changeable(self) -> None:
        if self.labels:
            head_named(self._head_given)
        if self.fixed:
            raise InputError(
                "this classifier's last layer was fitted elsewhere, so it can't enrol or remove "
                "a class: fit it again"
            )


def plain_labels(labels: Iterable[Label] | Tensor | np.ndarray) -> list[Label]:
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        raise InputError(f"labels must be a list with one label an image, got {labels!r}")
    plain: list[Label] = []
    for given in labels:
        label: Any = given.tolist() if isinstance(given, Tensor | np.generic) else given
        if not (isinstance(label, str | int) and not isinstance(label, bool)):
            raise InputError(f"a label must be a str or an int, got {label!r}")
        plain.append(label if isinstance(label, str) else int(label))
    return plain

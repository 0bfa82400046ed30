"""The enrolled examples, as embeddings, and the head that they give."""

import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fewshot_cert.encoders.checkpoint import Background
from fewshot_cert.errors import InputError
from fewshot_cert.smoothing.fitted import FittedHead, Label, LinearHead, TrimmedHead
from fewshot_cert.smoothing.heads import HEADS, Head, head_named
from fewshot_cert.smoothing.rejection import Calibration, Nearness, default_threshold
from fewshot_cert.smoothing.stopping import require_within_limits
from fewshot_cert.validation import OWN_PART, Natural, checked, part_name


class SupportSet:
    """Threads may share it. One that needs several of its parts to agree holds `lock`."""

    def __init__(self, head: str | Head, *, trim: int | None = None, loaded: bool = False) -> None:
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
        self.trim = checked("trim", trim, Natural | None)
        if trim is not None and self.head_name != "trimmed":
            raise InputError("`trim` is for head=trimmed: choose that, or leave it out")
        self.reject: bool | float | Calibration = False  # True: by the default rule
        self.background: Background | None = None
        self.default_threshold: float | None = None  # once it has been worked out
        self._fitted: dict[object, FittedHead] = {}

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
                self._forget_heads()

    def remove(self, label: Label) -> None:
        with self.lock:
            self._require_changeable()
            if label not in self.classes:
                raise InputError(f"there is no class {label!r} to remove: `labels` lists them")
            kept = [row for row, other in enumerate(self.labels) if other != label]
            self._blocks = [self.embeddings()[kept]] if kept else []
            self.labels = [self.labels[row] for row in kept]
            del self.classes[label]
            self._forget_heads()

    def use_head(self, weights: Tensor, biases: Tensor, *, fixed: bool) -> None:
        """Take a head for these classes in place of fitting one."""
        self._forget_heads()
        self._head, self.fixed = LinearHead(weights, biases, list(self.classes)), fixed

    def indices(self) -> Tensor:
        """The class of each embedding, as its place in `classes`."""
        places = {label: index for index, label in enumerate(self.classes)}
        return torch.tensor([places[label] for label in self.labels], dtype=torch.long)

    def nearness(self) -> Nearness:
        self._require_classes(1)
        return Nearness(self.embeddings(), self.indices(), self.head_name == "trimmed", self.trim)

    def threshold(self) -> float | None:
        with self.lock:
            if self.reject is True and self.default_threshold is None:
                self.default_threshold = default_threshold(self.nearness(), self.background)
            if isinstance(self.reject, bool):
                return self.default_threshold if self.reject else None
            return self.reject.threshold if isinstance(self.reject, Calibration) else self.reject

    def head(self) -> LinearHead:
        """The linear scores alone, with no threshold."""
        with self.lock:
            self._require_classes(2 if self.reject is False else 1)
            if self._head is None:
                self._head = LinearHead(
                    *self.fit(self.embeddings(), self.indices()), list(self.classes)
                )
            return self._head

    def fit(self, embeddings: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        return head_named(self._head_given)(embeddings, classes)

    def fitted(
        self, threshold: float | None, poisoned: int = 0, in_all: bool = False
    ) -> FittedHead:
        with self.lock:
            if poisoned and threshold is None and len(self.classes) == 1:
                raise InputError(
                    "one class needs a threshold that no poisoned image can move: give `reject` a "
                    "number"
                )
            self._require_classes(2 if threshold is None else 1)
            if (key := (threshold, poisoned, in_all)) not in self._fitted:
                self._fitted[key] = self._with(*key)
            return self._fitted[key]

    def _with(self, threshold: float | None, poisoned: int, in_all: bool) -> FittedHead:
        if self.head_name == "trimmed":
            poison: Any = {"poisoned": poisoned, "poisoned_in_all": in_all and poisoned > 0}
            supports = self.embeddings(), self.indices(), list(self.classes)
            return TrimmedHead(*supports, trim=self.trim, threshold=threshold, **poison)
        if poisoned:
            raise InputError(f"one image can move the {self.head_name} head far: use head=trimmed")
        head = self.head()
        if threshold is None:
            return head
        centres, biases = functional.normalize(self.nearness().sums), torch.from_numpy(head.biases)
        return LinearHead(head.weights, biases, head.labels, centres, threshold)

    def _forget_heads(self) -> None:
        self._head, self._fitted, self.default_threshold = None, {}, None

    def _require_classes(self, least: int) -> None:
        if len(self.classes) < least:
            raise InputError(
                f"classifying needs at least two classes, or one and `reject`, but there are "
                f"{len(self.classes)}: `enroll` more"
            )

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

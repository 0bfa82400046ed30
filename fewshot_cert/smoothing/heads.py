"""Heads: from a support set to linear scores ⟨w_k, e⟩ + b_k. Training and certifying share them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from fewshot_cert.errors import InputError
from fewshot_cert.validation import OWN_PART

Head = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""(embeddings (N, D), class indices (N,) covering 0…K−1) → (weights (K, D), biases (K,))"""

_RIDGE_PENALTY = 0.1


def prototype(embeddings: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """The nearest class mean. ‖e‖² is the same for every class, so what is left is linear."""
    means = _class_means(embeddings, classes)
    return means, -means.square().sum(dim=1) / 2


def matching(embeddings: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """The mean cosine to a class's supports."""
    means = _class_means(embeddings, classes)
    return means, means.new_zeros(len(means))


def cosine(embeddings: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """The cosine to a class's mean."""
    means, biases = matching(embeddings, classes)
    return functional.normalize(means, dim=1), biases


def ridge(embeddings: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Ridge regression onto one-hot labels, with an intercept. Every class weighs the same."""
    shots, means = torch.bincount(classes), _class_means(embeddings, classes)
    centre = means.mean(dim=0)
    root_weights = shots[classes, None].to(embeddings.dtype).rsqrt()
    inputs = root_weights * (embeddings - centre)
    penalty = _RIDGE_PENALTY * torch.eye(min(inputs.shape)).to(inputs)
    if len(inputs) < inputs.shape[1]:  # solve the smaller of two equivalent systems
        targets = root_weights * (functional.one_hot(classes).to(inputs.dtype) - 1 / len(shots))
        weights = inputs.T @ torch.linalg.solve(inputs @ inputs.T + penalty, targets)
    else:  # inputsᵀ·targets is the centred class means, which need no one-hot matrix
        weights = torch.linalg.solve(inputs.T @ inputs + penalty, (means - centre).T)
    return weights.T, 1 / len(shots) - centre @ weights


def trimmed(embeddings: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Stands for `TrimmedHead`, which is not linear. Training uses its untrimmed form."""
    return matching(functional.normalize(embeddings), classes)


HEADS: dict[str, Head] = {h.__name__: h for h in (prototype, matching, cosine, ridge, trimmed)}


def head_named(head: str | Head) -> Head:
    """The built-in head of that name, or the user's own with its results checked."""
    if callable(head):
        return head if head in HEADS.values() else _Checked(head)
    if str(head).startswith(OWN_PART):
        raise InputError(
            f"this was made with a head of your own, {head.removeprefix(OWN_PART)}, and a file may "
            "not choose code to run: give that function, or another, as `head`"
        )
    if head not in tuple(HEADS):
        raise InputError(f"unknown head {head!r}: choose from {', '.join(HEADS)}")
    return HEADS[head]


@dataclass(frozen=True)
class _Checked:
    head: Head

    def __call__(self, embeddings: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        fitted, count = self.head(embeddings.clone(), classes.clone()), int(classes.max()) + 1
        parts = [torch.as_tensor(part) for part in fitted] if isinstance(fitted, tuple) else []
        shapes = [(count, embeddings.shape[1]), (count,)]
        if [part.shape for part in parts] != shapes or not all(p.isfinite().all() for p in parts):
            raise InputError(f"a head must return finite weights and biases, of shapes {shapes}")
        return parts[0].to(embeddings), parts[1].to(embeddings)


def _class_means(embeddings: Tensor, classes: Tensor) -> Tensor:
    shots = torch.bincount(classes)
    sums = embeddings.new_zeros(len(shots), embeddings.shape[1]).index_add(0, classes, embeddings)
    return sums / shots[:, None]

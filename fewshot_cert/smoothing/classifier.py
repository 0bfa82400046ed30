"""The smoothed few-shot classifier."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, TypedDict, Unpack

import numpy as np
import torch
from torch import Tensor, nn

from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.errors import InputError
from fewshot_cert.progress import progress_bar
from fewshot_cert.smoothing.adaptive import Question, answer
from fewshot_cert.smoothing.arguments import is_whole
from fewshot_cert.smoothing.certificate import Certificate
from fewshot_cert.smoothing.certifiers import certifier_for
from fewshot_cert.smoothing.goal import DEFAULT_ALPHA, Goal
from fewshot_cert.smoothing.heads import head_named
from fewshot_cert.smoothing.images import checked_images, unit_pixels
from fewshot_cert.smoothing.margins import Label, LinearHead
from fewshot_cert.smoothing.noise import seed_or_entropy
from fewshot_cert.smoothing.reach import require_reachable
from fewshot_cert.smoothing.sampler import Sampler

Images = Tensor | np.ndarray


class Options(TypedDict, total=False):
    """The arguments of the constructor that its alternatives pass on."""

    rule: str | None
    bound: str | None
    batch_size: int | None
    progress: bool


class SmoothedClassifier:
    """Classifies by what an encoder makes of an image under Gaussian noise, and proves a radius.

    Args:
        encoder: maps float images (N, C, H, W) in [0, 1], plus unclipped noise, to vectors
            (N, D). A copy is taken and run in eval mode, on the encoder's own device.
        sigma: the standard deviation of the noise, in pixels scaled to [0, 1].
        rule: "mean" (the default), "median" or "vote". It follows `bound` if that is given.
        head: "prototype", "matching", "cosine" or "ridge".
        bound: "quantile", "probit", "lipschitz" or "paper" for the mean rule; "median"; or
            "cohen" for the vote.
        batch_size: images a forward pass; by default chosen for the device.
        progress: whether long calls show a progress bar.
    """

    def __init__(
        self,
        encoder: nn.Module,
        sigma: float,
        *,
        rule: str | None = None,
        head: str = "prototype",
        bound: str | None = None,
        batch_size: int | None = None,
        progress: bool = True,
    ) -> None:
        self._certifier = certifier_for(rule=rule, bound=bound)
        self._fit_head = head_named(head)
        self.sampler = Sampler(encoder, sigma, batch_size=batch_size)
        self._progress = progress
        self._shape = self.sampler.encoder.input_shape
        self._support: list[Tensor] = []
        self._support_labels: list[Label] = []
        self._head: LinearHead | None = None
        self._fixed = False

    @classmethod
    def from_prototypes(
        cls,
        encoder: nn.Module,
        prototypes: Tensor | np.ndarray,
        sigma: float,
        **options: Unpack[Options],
    ) -> "SmoothedClassifier":
        """The nearest of `prototypes` (K, D), used as given, with labels 0…K−1.

        They live in the space of unit-length embeddings. A later `enroll` counts each as one shot.
        """
        classifier = cls(encoder, sigma, **options)
        given = _checked_array("prototypes", prototypes, dimensions=2)
        classifier._add_support(given, range(len(given)))
        classifier.linear_head()
        return classifier

    @classmethod
    def from_linear(
        cls,
        encoder: nn.Module,
        weights: Tensor | np.ndarray,
        biases: Tensor | np.ndarray,
        sigma: float,
        **options: Unpack[Options],
    ) -> "SmoothedClassifier":
        """A fitted last layer, (K, D) and (K,), on unit-length embeddings, with labels 0…K−1."""
        classifier = cls.from_prototypes(encoder, weights, sigma, **options)
        given = _checked_array("biases", biases, dimensions=1)
        if len(given) != len(weights):
            raise InputError(f"{len(weights)} classes need as many biases, got {len(given)}")
        classifier._head = LinearHead(classifier._support[0], given, classifier.labels)
        classifier._fixed = True
        return classifier

    @property
    def sigma(self) -> float:
        return self.sampler.sigma

    @property
    def rule(self) -> str:
        return self._certifier.rule

    @property
    def bound(self) -> str:
        return self._certifier.bound

    @property
    def labels(self) -> tuple[Label, ...]:
        """The classes, in the order in which they were first enrolled."""
        return tuple(dict.fromkeys(self._support_labels))

    def enroll(self, images: Images, labels: Iterable[Label] | Tensor | np.ndarray) -> None:
        """Add support images (N, C, H, W), with a str or int label each, to new or old classes."""
        if self._fixed:
            raise InputError("this classifier's last layer was fitted elsewhere, so it can't enrol")
        images, plain_labels = checked_images(images, self._shape), _plain_labels(labels)
        if len(plain_labels) != len(images):
            raise InputError(f"{len(images)} images need as many labels, got {len(plain_labels)}")
        if len(images):
            self._add_support(self._embed(images), plain_labels)
            self._shape = tuple(images.shape[1:])

    def certify(
        self,
        images: Images,
        *,
        n: int | None = None,
        radius: float | Sequence[float] | None = None,
        alpha: float = DEFAULT_ALPHA,
        max_samples: int | None = None,
        seed: int | None = None,
    ) -> list[Certificate]:
        """A label and an ℓ2 radius for each of the images (N, C, H, W).

        Each certificate is wrong, in label or radius, with probability at most `alpha`.

        Args:
            n: the draws that the radius comes from (1,000 unless `radius` is given). More are
                taken while the label is in doubt.
            radius: instead of `n`, stop once this radius, or each of several, is certified or
                looks hopeless.
            max_samples: where to give up and abstain: by default 16·n, or 16,000.
            seed: for experiments only. Noise that an adversary can know voids the guarantee.
        """
        goal = Goal.to_certify(alpha=alpha, n=n, radius=radius, max_samples=max_samples)
        return self._answer(images, goal, seed)

    def predict(
        self,
        images: Images,
        *,
        alpha: float = DEFAULT_ALPHA,
        max_samples: int | None = None,
        seed: int | None = None,
    ) -> list[Label | None]:
        """The smoothed classifier's label for each image, or None where it stays in doubt.

        Each label is wrong with probability at most `alpha`.
        """
        certificates = self._answer(images, Goal(alpha, max_samples=max_samples), seed)
        return [certificate.label for certificate in certificates]

    def _embed(self, images: Tensor) -> Tensor:
        embeddings = self.sampler.clean(images).cpu()
        if self._support and embeddings.shape[1] != self._support[0].shape[1]:
            raise InputError(
                f"the encoder gives vectors of dimension {embeddings.shape[1]}, but the "
                f"prototypes have dimension {self._support[0].shape[1]}"
            )
        return embeddings

    def _add_support(self, embeddings: Tensor, labels: Iterable[Label]) -> None:
        self._support.append(embeddings)
        self._support_labels.extend(labels)
        self._head = None

    def linear_head(self) -> LinearHead:
        """The scores that the enrolled images give, on unit-length embeddings."""
        if self._head is None:
            indices = {label: index for index, label in enumerate(self.labels)}
            if len(indices) < 2:
                raise InputError(
                    f"classifying needs at least two classes, but there are {len(indices)}: "
                    "`enroll` more"
                )
            classes = torch.tensor([indices[label] for label in self._support_labels])
            self._head = LinearHead(*self._fit_head(torch.cat(self._support), classes), self.labels)
        return self._head

    def _answer(self, images: Images, goal: Goal, seed: int | None) -> list[Certificate]:
        images, head = checked_images(images, self._shape), self.linear_head()
        seed = seed_or_entropy(seed)
        if goal.radii and head.easiest_threshold is not None:
            require_reachable(
                self._certifier,
                goal,
                sigma=self.sigma,
                classes=len(head.labels),
                threshold=head.easiest_threshold,
            )
        if len(images):
            self._embed(images[:1])  # checks that the prototypes fit the encoder
        questions = [Question(head, self._certifier, goal, self._certifier.plan(goal))]
        certificates: list[Certificate] = []
        seen: Counter[str] = Counter()  # copies of one image must not fail together
        with progress_bar("certifying", len(images), shown=self._progress) as bar:
            for image in images:
                pixels = fingerprint([unit_pixels(image)])
                certificates += answer(
                    questions,
                    self.sampler,
                    image,
                    seed=seed,
                    repeat=seen[pixels],
                    advance=bar.update,
                )
                seen[pixels] += 1
        return certificates


def _plain_labels(labels: Iterable[Label] | Tensor | np.ndarray) -> list[Label]:
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        raise InputError(f"labels must be a list with one label an image, got {labels!r}")
    plain: list[Label] = []
    for given in labels:
        label: Any = given.tolist() if isinstance(given, Tensor | np.generic) else given
        if not (isinstance(label, str) or is_whole(label)):
            raise InputError(f"a label must be a str or an int, got {label!r}")
        plain.append(label if isinstance(label, str) else int(label))
    return plain


def _checked_array(name: str, values: Tensor | np.ndarray, *, dimensions: int) -> Tensor:
    array = torch.as_tensor(values, dtype=torch.float64).detach().cpu().clone()
    if array.ndim != dimensions or not array.isfinite().all():
        raise InputError(
            f"{name} must be finite and {dimensions}-dimensional, got shape {tuple(array.shape)}"
        )
    return array

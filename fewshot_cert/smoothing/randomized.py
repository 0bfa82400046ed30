"""The randomized classifier of Pinot et al.: the base classifier's label on one noisy draw."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from fewshot_cert.bounds import Array
from fewshot_cert.bounds.randomized import (
    gaussian_mode_radius,
    gaussian_renyi,
    gaussian_total_variation,
    probability_box,
    top_two,
    total_variation_from_renyi,
)
from fewshot_cert.errors import InputError
from fewshot_cert.images.reader import DEFAULT_FRAME
from fewshot_cert.progress import progress_bar
from fewshot_cert.smoothing.classifier import SmoothedClassifier
from fewshot_cert.smoothing.fitted import Label, LinearHead
from fewshot_cert.smoothing.images import Images, as_batch
from fewshot_cert.smoothing.noise import derived_seed, seed_or_entropy
from fewshot_cert.smoothing.sampler import WINDOW, Sampler
from fewshot_cert.smoothing.stopping import DEFAULT_ALPHA, DEFAULT_N
from fewshot_cert.validation import Count, NotNegative, Number, Probability, checked

_Order = Annotated[Number, Field(ge=1)]


@dataclass(frozen=True)
class LabelDistribution:
    """How often each label is drawn at one image. The arrays are in the order of `labels`.

    With probability at least 1 − alpha, every true probability lies between `lower` and `upper`,
    and so `mode` stays the likeliest label within the ℓ2 distance `mode_radius`, if that is not 0.
    """

    labels: tuple[Label, ...]
    probabilities: Array
    lower: Array
    upper: Array
    mode: Label
    mode_radius: float


class RandomizedClassifier:
    """Adds Gaussian noise once and gives the label that it then sees, so its answer is random.

    This is not the smoothed classifier, and no `Certificate` is about it. Its guarantee is that the
    distribution of its answer moves little when the image does.

    Args:
        model: a `SmoothedClassifier`, whose encoder, classes and σ are used; or a module from
            float images (N, C, H, W) in [0, 1], plus unclipped noise, to logits (N, K).
        sigma: for a module, the standard deviation of the noise, in pixels scaled to [0, 1].
        labels: for a module, the class of each logit; by default 0…K−1.
        batch_size: for a module, images a forward pass; by default chosen for the device.
        progress: whether long calls show a progress bar.

    Example:
        >>> (found,) = RandomizedClassifier(classifier).distribution("new.jpg", n=100)
        >>> found.mode
        'seal'
    """

    def __init__(
        self,
        model: SmoothedClassifier | nn.Module,
        sigma: float | None = None,
        *,
        labels: Iterable[Label] | None = None,
        batch_size: int | None = None,
        progress: bool = True,
    ) -> None:
        self._smoothed = model if isinstance(model, SmoothedClassifier) else None
        self._labels = None if labels is None else tuple(labels)
        self._progress = progress
        if isinstance(model, SmoothedClassifier):
            if sigma not in (None, model.sigma) or labels is not None or batch_size is not None:
                raise InputError(
                    "a SmoothedClassifier brings its own `sigma`, `labels` and `batch_size`: "
                    "leave them out"
                )
            self.sampler = model.sampler
        elif sigma is None:
            raise InputError("a module needs `sigma`, the standard deviation of the noise")
        else:
            self.sampler = Sampler(model, sigma, batch_size=batch_size)

    @property
    def sigma(self) -> float:
        return self.sampler.sigma

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        return self._smoothed.image_shape if self._smoothed else self.sampler.encoder.input_shape

    @property
    def reads_logits(self) -> bool:
        """Whether the model is a module of logits, and not an encoder with a head."""
        return self._smoothed is None

    def draw(self, images: Images, *, seed: int | None = None) -> list[Label]:
        """One random label for each of the images (N, C, H, W). A seed is for experiments only."""
        labels, counts = self.count_labels(images, n=1, seed=seed)
        return [labels[row.argmax()] for row in counts]

    def distribution(
        self,
        images: Images,
        *,
        n: int = DEFAULT_N,
        alpha: float = DEFAULT_ALPHA,
        seed: int | None = None,
    ) -> list[LabelDistribution]:
        """The distribution of `draw` at each image, estimated from n draws."""
        alpha = checked("alpha", alpha, Probability)
        labels, counts = self.count_labels(images, n=n, seed=seed)
        found = []
        for row in counts:
            lower, upper = probability_box(row, n, alpha)
            radius = self.sigma * gaussian_mode_radius(*top_two(lower, upper)).item()
            found.append(
                LabelDistribution(labels, row / n, lower, upper, labels[row.argmax()], radius)
            )
        return found

    def total_variation(self, radius: float) -> float:
        """The most that any image's distribution moves, in total variation, within the radius."""
        return gaussian_total_variation(self._in_sigmas(radius)).item()

    def renyi_divergence(self, radius: float, order: float = 1) -> float:
        """The same in Rényi divergence. Order 1 is the Kullback–Leibler divergence."""
        order = checked("order", order, _Order)
        return gaussian_renyi(self._in_sigmas(radius), order).item()

    def total_variation_from_renyi(self, radius: float, order: float = 1) -> float:
        """The total variation that `renyi_divergence` implies: never below `total_variation`."""
        return total_variation_from_renyi(self.renyi_divergence(radius, order)).item()

    def count_labels(
        self, images: Images, *, n: int, seed: int | None = None
    ) -> tuple[tuple[Label, ...], NDArray[np.int64]]:
        """The K labels, and how often each came up in n draws at each image, of shape (N, K)."""
        n, frame = checked("n", n, Count), self._smoothed.frame if self._smoothed else DEFAULT_FRAME
        images, seed = as_batch(images, self.image_shape, frame), seed_or_entropy(seed)
        if not len(images):
            return (), np.zeros((0, 0), dtype=np.int64)
        head = self.head_for(images[0])
        counts = np.zeros((len(images), len(head.labels)), dtype=np.int64)
        with progress_bar("drawing labels", len(images), shown=self._progress) as bar:
            for index, image in enumerate(images):
                embeddings = self.sampler.noisy(image, seed=derived_seed(seed, "randomized", index))
                for start in range(0, n, WINDOW):
                    block = embeddings(start, min(start + WINDOW, n)).cpu()
                    scores = (block @ head.weights.cpu().T).numpy() + head.biases
                    counts[index] += np.bincount(scores.argmax(axis=1), minlength=counts.shape[1])
                bar.update()
        return head.labels, counts

    def head_for(self, image: Tensor) -> LinearHead:
        """The scores on unit-length outputs. An image shows how many logits a module has."""
        width = self.sampler.clean(image[None]).shape[1]
        if self._smoothed is not None:
            head = self._smoothed.linear_head()
            if head.weights.shape[1] != width:
                raise InputError(
                    f"images of shape {tuple(image.shape)} give vectors of dimension {width}, but "
                    f"the head takes {head.weights.shape[1]}: resize them first"
                )
            return head
        labels = tuple(range(width)) if self._labels is None else self._labels
        if width < 2 or not width == len(labels) == len(set(labels)):
            raise InputError(
                f"the model gives {width} logits for {len(set(labels))} different labels: it needs "
                "one logit for each of at least two classes"
            )
        # Scaling logits to unit length leaves the largest where it was.
        return LinearHead(torch.eye(width), torch.zeros(width), labels)

    def _in_sigmas(self, radius: float) -> float:
        return checked("radius", radius, NotNegative) / self.sigma

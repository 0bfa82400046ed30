"""The smoothed few-shot classifier."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np
import torch
from torch import Tensor, nn

from fewshot_cert.encoders.checkpoint import (
    Checkpoint,
    File,
    load_encoder,
    precision_of,
    read_checkpoint,
    write_checkpoint,
)
from fewshot_cert.encoders.defaults import defaults_of
from fewshot_cert.encoders.precision import at_precision
from fewshot_cert.encoders.resized import taking
from fewshot_cert.encoders.shipped import DEFAULT_CHECKPOINT
from fewshot_cert.encoders.wrappers import eager, require_module
from fewshot_cert.errors import InputError
from fewshot_cert.images.files import Duplicates, note, support_files
from fewshot_cert.images.reader import DEFAULT_FRAME, Frame, checked_frame
from fewshot_cert.images.shapes import checked_shape
from fewshot_cert.progress import progress_bar
from fewshot_cert.smoothing.adaptive import Question
from fewshot_cert.smoothing.certificate import Certificate
from fewshot_cert.smoothing.certifiers import certifier_for
from fewshot_cert.smoothing.goal import DEFAULT_ALPHA, Goal
from fewshot_cert.smoothing.images import Images, as_batch
from fewshot_cert.smoothing.limits import require_within_limits
from fewshot_cert.smoothing.margins import Label, LinearHead
from fewshot_cert.smoothing.noise import seed_or_entropy
from fewshot_cert.smoothing.reach import require_reachable_by
from fewshot_cert.smoothing.rounds import Case, settle
from fewshot_cert.smoothing.sampler import Sampler
from fewshot_cert.smoothing.saved import SavedState, packed, require_same_function, unpacked
from fewshot_cert.smoothing.support import SupportSet, plain_labels


class Options(TypedDict, total=False):
    """The arguments of the constructor that its alternatives pass on."""

    rule: str | None
    bound: str | None
    frame: Frame
    precision: str | None
    batch_size: int | None
    progress: bool


class SmoothedClassifier:
    """Classifies by what an encoder makes of an image under Gaussian noise, and proves a radius.

    Args:
        encoder: maps float images (N, C, H, W) in [0, 1], plus unclipped noise, to vectors
            (N, D). A copy is taken and run in eval mode, on the encoder's own device.
        sigma: the standard deviation of the noise, in pixels scaled to [0, 1]. By default that of
            the encoder's file, or else 0.25.
        rule: "median" (the default), "mean" or "vote". It follows `bound` if that is given.
        head: "prototype", "matching", "cosine" or "ridge". By default that of the encoder's file,
            or else "prototype".
        bound: "quantile", "probit", "lipschitz" or "paper" for the mean rule; "median"; or
            "cohen" for the vote.
        support_draws: a support image is embedded as the mean of so many noisy copies or, for 0,
            without noise. By default as the encoder's file says, or else 0.
        image_size: the side of the images that get the noise; files are read at it. By default
            the encoder's own, to which it resizes any other.
        channels: 1 for grey or 3 for colour; by default the encoder's, or else 3.
        frame: how a file or PIL image becomes square: "whole" squeezes all of it, and "crop" cuts
            out its middle.
        precision: of the copy: "float32", "bfloat16", "float16", or "auto" for half precision
            where the device has units for it. By default the encoder's own. Certificates are
            about the encoder at this precision.
        batch_size: images a forward pass; by default chosen for the device.
        progress: whether long calls show a progress bar.
    """

    def __init__(
        self,
        encoder: nn.Module,
        sigma: float | None = None,
        *,
        rule: str | None = None,
        head: str | None = None,
        bound: str | None = None,
        support_draws: int | None = None,
        image_size: int | None = None,
        channels: int | None = None,
        frame: Frame = DEFAULT_FRAME,
        precision: str | None = None,
        batch_size: int | None = None,
        progress: bool = True,
    ) -> None:
        require_module(encoder)
        defaults = defaults_of(eager(encoder)).changed(
            sigma=sigma, head=head, support_draws=support_draws
        )
        self._certifier = certifier_for(rule=rule, bound=bound)
        self._support, self._support_draws = SupportSet(defaults.head), defaults.support_draws
        self._frame, self._progress = checked_frame(frame), progress
        encoder = at_precision(
            encoder if image_size is None else taking(encoder, image_size), precision
        )
        self.sampler = Sampler(encoder, defaults.sigma, batch_size=batch_size)
        self._shape = _image_shape(self.sampler.encoder.input_shape, image_size, channels)

    @classmethod
    def from_folder(
        cls,
        folder: File,
        checkpoint: File | nn.Module = DEFAULT_CHECKPOINT,
        *,
        backbone: File | None = None,
        device: str | torch.device | None = None,
        **options: Any,
    ) -> "SmoothedClassifier":
        """A classifier of the photos in `folder`, which holds a folder for each class.

        Args:
            checkpoint: the name of shipped weights, a file, or an encoder.
            backbone: as for `load_encoder`.
            device: where a file's encoder runs: by default a GPU, if there is one.
            options: any argument of the constructor, such as `sigma`.
        """
        classes = support_files(Path(folder).expanduser())
        require_within_limits(classes=len(classes))
        if isinstance(checkpoint, nn.Module):
            if device is not None:
                raise InputError("an encoder runs where its weights are: move it, with `.to`")
            encoder = checkpoint
        else:
            found = torch.accelerator.current_accelerator(check_available=True)
            encoder = load_encoder(checkpoint, backbone=backbone).to(device or found or "cpu")
        classifier = cls(encoder, **options)
        files = [(file, label) for label, files in classes.items() for file in files]
        paths, labels = zip(*files, strict=True)
        images, duplicates = as_batch(paths, classifier._shape, classifier._frame), Duplicates()
        for image, path, label in zip(images.numpy(), paths, labels, strict=True):
            duplicates.add(image, path, label)
        note(*duplicates.remarks("two classes"))
        classifier.enroll(images, labels)
        return classifier

    @classmethod
    def from_prototypes(
        cls,
        encoder: nn.Module,
        prototypes: Tensor | np.ndarray,
        sigma: float,
        labels: Iterable[Label] | None = None,
        **options: Unpack[Options],
    ) -> "SmoothedClassifier":
        """The nearest of `prototypes` (K, D), used as given, with `labels` or else 0…K−1.

        They live in the space of unit-length embeddings. A later `enroll` counts each as one shot.
        """
        classifier = cls(encoder, sigma, head="prototype", **options)
        given = _checked_array("prototypes", prototypes, dimensions=2)
        labels = plain_labels(range(len(given)) if labels is None else labels)
        if not len(given) == len(labels) == len(set(labels)):
            raise InputError(f"{len(given)} classes need as many different labels, got {labels}")
        classifier._support.add(given, labels)
        classifier.linear_head()
        return classifier

    @classmethod
    def from_linear(
        cls,
        encoder: nn.Module,
        weights: Tensor | np.ndarray,
        biases: Tensor | np.ndarray,
        sigma: float,
        labels: Iterable[Label] | None = None,
        **options: Unpack[Options],
    ) -> "SmoothedClassifier":
        """A fitted last layer, (K, D) and (K,), on unit-length embeddings. Labels are as above."""
        classifier = cls.from_prototypes(encoder, weights, sigma, labels, **options)
        given = _checked_array("biases", biases, dimensions=1)
        if len(given) != len(weights):
            raise InputError(f"{len(weights)} classes need as many biases, got {len(given)}")
        classifier._support.use_head(classifier._support.embeddings(), given, fixed=True)
        return classifier

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        encoder: nn.Module | None = None,
        *,
        device: str | torch.device | None = None,
        batch_size: int | None = None,
        progress: bool = True,
    ) -> "SmoothedClassifier":
        """The classifier that `save` wrote. No code is run from the file.

        Args:
            encoder: for an architecture of your own, an instance of it. A copy of it gets the
                file's weights, and any that don't fit are an error.
            device: where to run: by default the CPU, or `encoder`'s device.
        """
        checkpoint = read_checkpoint(path, encoder)
        if device is not None:
            checkpoint.encoder.to(device)
        return cls.from_checkpoint(checkpoint, path, batch_size=batch_size, progress=progress)

    @classmethod
    def from_checkpoint(
        cls,
        checkpoint: Checkpoint,
        source: object,
        sigma: float | None = None,
        **options: Unpack[Options],
    ) -> "SmoothedClassifier":
        """The classifier in a file, `source`, that is already read. What is given overrides it."""
        if checkpoint.classifier is None:
            raise InputError(
                f"'{source}' holds an encoder but no classes: use `load_encoder`, then `enroll`"
            )
        state, support = unpacked(checkpoint.classifier, source)
        if not (options.get("rule") or options.get("bound")):
            options["rule"], options["bound"] = state.rule, state.bound
        options.setdefault("frame", state.frame)
        sigma = state.sigma if sigma is None else sigma
        classifier = cls(checkpoint.encoder, sigma, support_draws=state.support_draws, **options)
        require_same_function(checkpoint.classifier, state, classifier.sampler, source)
        classifier._support, classifier._shape = support, tuple(state.shape or ()) or None
        return classifier

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the encoder, supports, head, labels, σ, rule and precision to one file."""
        with self._support.lock:
            state = SavedState(
                sigma=self.sigma,
                rule=self.rule,
                bound=self.bound,
                head=self._support.head_name,
                fixed=self._support.fixed,
                labels=self._support.labels,
                shape=list(self._shape) if self._shape else None,
                support_draws=self.support_draws,
                frame=self.frame,
            )
            part = packed(state, self._support, self.sampler)
        write_checkpoint(path, self.sampler.encoder.module, shape=self._shape, classifier=part)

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
    def head(self) -> str:
        return self._support.head_name

    @property
    def support_draws(self) -> int:
        return self._support_draws

    @property
    def frame(self) -> Frame:
        return self._frame

    @property
    def labels(self) -> tuple[Label, ...]:
        """The classes, in the order in which they were first enrolled."""
        return tuple(self._support.classes)

    @property
    def precision(self) -> str:
        """Of the encoder's arithmetic. Another precision would be another classifier."""
        return precision_of(self.sampler.encoder.module)

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """(C, H, W), once the encoder or the first `enroll` has settled it."""
        return self._shape

    def enroll(self, images: Images, labels: Iterable[Label] | Tensor | np.ndarray) -> None:
        """Add support images, with a str or int label each, to new or old classes.

        The images are as for `certify`. If one is refused, none is added.
        """
        batch, labels = as_batch(images, self._shape, self._frame), plain_labels(labels)
        if len(labels) != len(batch):
            raise InputError(f"{len(batch)} images need as many labels, got {len(labels)}")
        self._support.require_room(labels)
        if len(batch):
            with progress_bar("enrolling", len(batch), shown=self._progress) as bar:
                embeddings = self.sampler.supports(batch, self._support_draws, bar.update)
            self._support.add(embeddings, labels)
            self._shape = tuple(batch.shape[1:])

    def remove(self, label: Label) -> None:
        """Forget a class, as if it had never been enrolled."""
        self._support.remove(*plain_labels([label]))

    def certify(
        self,
        images: Images,
        *,
        n: int | None = None,
        radius: float | Sequence[float] | None = None,
        alpha: float = DEFAULT_ALPHA,
        max_samples: int | None = None,
        tolerance: float = 0.0,
        expected: Iterable[Label] | Tensor | np.ndarray | None = None,
        seed: int | None = None,
    ) -> list[Certificate]:
        """A label and an ℓ2 radius for each of the images.

        Each certificate is wrong, in label or radius, with probability at most `alpha`.

        Args:
            images: a file, a PIL image, a list of those, or an array (N, C, H, W) of uint8 or of
                floats in [0, 1].
            n: the draws that the radius comes from (1,000 unless `radius` is given). More are
                taken while the label is in doubt.
            radius: instead of `n`, stop once this radius, or each of several, is certified or
                looks hopeless.
            max_samples: where to give up and abstain: by default 16·n, or 16,000.
            tolerance: with `radius`, also give up where the draws could at best pass it by less
                than this. Those close calls take most of the time.
            expected: with `radius`, a label for each image. Sampling stops once another has won,
                since that one's radius adds nothing to certified accuracy.
            seed: for experiments only. Noise that an adversary can know voids the guarantee.
        """
        goal = Goal.to_certify(
            alpha=alpha, n=n, radius=radius, max_samples=max_samples, tolerance=tolerance
        )
        if expected is None:
            return self._answer(images, goal, seed)
        if radius is None:
            raise InputError("`expected` says when to give up on a `radius`: give one too")
        return self._answer(images, goal, seed, plain_labels(expected))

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

    def linear_head(self) -> LinearHead:
        """The scores that the enrolled images give, on unit-length embeddings."""
        return self._support.head()

    def _answer(
        self, images: Images, goal: Goal, seed: int | None, expected: Sequence[Label] | None = None
    ) -> list[Certificate]:
        images, head = as_batch(images, self._shape, self._frame), self.linear_head()
        seed = seed_or_entropy(seed)
        require_within_limits(classes=len(head.labels), n=goal.n)
        require_reachable_by(head, self._certifier, goal, self.sigma)
        if expected is not None:
            _require_expectable(expected, head.labels, len(images))
        if len(images):
            self._support.require_dimension(self.sampler.dimension(images[0]))
        ask = partial(Question, head, self._certifier, goal, self._certifier.plan(goal))
        questions = [ask()] * len(images) if expected is None else list(map(ask, expected))
        with progress_bar("certifying", len(images), shown=self._progress) as bar:
            found = dict(settle(self._cases(questions, images, seed), self.sampler, bar.update))
        return [q.certificate(found[index][0], self.sampler) for index, q in enumerate(questions)]

    def _cases(self, questions: list[Question], images: Tensor, seed: int) -> Iterator[Case[int]]:
        seen: Counter[str] = Counter()  # copies of one image must not fail together
        for index, (question, image) in enumerate(zip(questions, images, strict=True)):
            yield Case(index, [question], self.sampler.noisy(image, seed=seed, seen=seen))


def _image_shape(
    own: tuple[int, ...] | None, image_size: int | None, channels: int | None
) -> tuple[int, ...] | None:
    if own is not None and channels not in (None, own[0]):
        raise InputError(f"the encoder takes {own[0]} channels, not {channels!r}")
    if own is None and image_size is not None:
        return checked_shape((channels or 3, image_size, image_size))
    return own


def _require_expectable(expected: Sequence[Label], classes: Sequence[Label], images: int) -> None:
    if len(expected) != images:
        raise InputError(f"{images} images need as many `expected` labels, got {len(expected)}")
    if unknown := set(expected) - set(classes):
        raise InputError(
            f"`expected` has {min(unknown, key=repr)!r}, which is not an enrolled class"
        )


def _checked_array(name: str, values: Tensor | np.ndarray, *, dimensions: int) -> Tensor:
    array = torch.as_tensor(values, dtype=torch.float64).detach().cpu().clone()
    if array.ndim != dimensions or not array.isfinite().all():
        raise InputError(
            f"{name} must be finite and {dimensions}-dimensional, got shape {tuple(array.shape)}"
        )
    return array

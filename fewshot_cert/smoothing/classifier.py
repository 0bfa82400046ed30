"""The smoothed few-shot classifier."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, repeat, starmap
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fewshot_cert.encoders.checkpoint import (
    Checkpoint,
    Defaults,
    File,
    defaults_of,
    load_encoder,
    read_checkpoint,
    write_checkpoint,
)
from fewshot_cert.encoders.modules import eager, require_module
from fewshot_cert.encoders.resized import taking
from fewshot_cert.encoders.shipped import DEFAULT_CHECKPOINT
from fewshot_cert.errors import InputError
from fewshot_cert.images.files import Duplicates, note, support_files
from fewshot_cert.images.reader import DEFAULT_FRAME, Frame, checked_frame, checked_shape
from fewshot_cert.inference.precision import Precision, Quantised, at_precision, precision_name
from fewshot_cert.progress import progress_bar
from fewshot_cert.smoothing.certificate import Certificate
from fewshot_cert.smoothing.certifiers import certifier_for
from fewshot_cert.smoothing.certifiers.base import Certifier, require_reachable_by
from fewshot_cert.smoothing.heads import Head
from fewshot_cert.smoothing.images import Images, as_batch, each_image
from fewshot_cert.smoothing.margins import Label, LinearHead
from fewshot_cert.smoothing.noise import seed_or_entropy
from fewshot_cert.smoothing.sampler import Sampler
from fewshot_cert.smoothing.saved import (
    SavedState,
    packed,
    require_same_function,
    saved_network,
    unpacked,
)
from fewshot_cert.smoothing.scheduler import Case, schedule
from fewshot_cert.smoothing.sequential import Finding, Question
from fewshot_cert.smoothing.stopping import DEFAULT_ALPHA, StoppingRule, require_within_limits
from fewshot_cert.smoothing.support import SupportSet, plain_labels
from fewshot_cert.validation import checked


class SmoothedClassifier:
    """Classifies by what an encoder makes of an image under Gaussian noise, and proves a radius.

    Args:
        encoder: maps float images (N, C, H, W) in [0, 1], plus unclipped noise, to vectors
            (N, D). A copy is taken and run in eval mode, on the encoder's own device.
        sigma: the standard deviation of the noise, in pixels scaled to [0, 1]. By default that of
            the encoder's file, or else 0.25.
        rule: "median" (the default), "mean" or "vote". It follows `bound` if that is given.
        head: "prototype", "matching", "cosine" or "ridge"; or a function of your own, from
            embeddings (N, D) and class indices (N,) to weights (K, D) and biases (K,). By default
            that of the encoder's file, or else "prototype".
        bound: "quantile", "probit", "lipschitz" or "paper" for the mean rule; "median"; or
            "cohen" for the vote; or a `Certifier` of your own.
        support_draws: a support image is embedded as the mean of so many noisy copies or, for 0,
            without noise. By default as the encoder's file says, or else 0.
        image_size: the side of the images that get the noise; files are read at it. By default
            the encoder's own, to which it resizes any other.
        channels: 1 for grey or 3 for colour; by default the encoder's, or else 3.
        frame: how a file or PIL image becomes square: "whole" squeezes all of it, and "crop" cuts
            out its middle.
        precision: of the copy: "float32", "bfloat16", "float16", "int8", or "auto" for the fastest
            that keeps the accuracy. By default that of the encoder's file, or else its own.
            Certificates are about the encoder at this precision.
        batch_size: images a forward pass; by default chosen for the device.
        progress: whether long calls show a progress bar.

    Example:
        >>> classifier = SmoothedClassifier(load_encoder("mini_imagenet"), sigma=0.25)
        >>> classifier.enroll(["animals/otter/0.jpg", "animals/seal/0.jpg"], ["otter", "seal"])
        >>> classifier.predict("new.jpg")
        ['seal']
    """

    def __init__(
        self,
        encoder: nn.Module,
        sigma: float | None = None,
        *,
        rule: str | None = None,
        head: str | Head | None = None,
        bound: str | Certifier | None = None,
        support_draws: int | None = None,
        image_size: int | None = None,
        channels: int | None = None,
        frame: Frame = DEFAULT_FRAME,
        precision: str | None = None,
        batch_size: int | None = None,
        progress: bool = True,
    ) -> None:
        require_module(encoder)
        given = {"sigma": sigma, "support_draws": support_draws, "precision": precision}
        defaults = Defaults.checked(
            dict(defaults_of(eager(encoder))) | {k: v for k, v in given.items() if v is not None}
        )
        self._certifier = certifier_for(rule=rule, bound=bound)
        self._support = SupportSet(defaults.head if head is None else head)
        self._support_draws = defaults.support_draws
        self._frame, self._progress = checked_frame(frame), progress
        encoder = encoder if image_size is None else taking(encoder, image_size)
        self._shape = _image_shape(
            getattr(eager(encoder), "input_shape", None), image_size, channels
        )
        self._precision = checked("precision", defaults.precision, Precision | None)
        self._sampler_of = partial(Sampler, sigma=defaults.sigma, batch_size=batch_size)
        # Scales for int8 can be set only once the images' shape is known.
        waits = self._shape is None and self._precision in ("int8", "auto")
        self.sampler = self._sampler_of(
            encoder if waits else self._at_precision(encoder, defaults.sigma)
        )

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

        Returns:
            A classifier whose labels are the names of the folders.

        Example:
            >>> SmoothedClassifier.from_folder("animals", "mini_imagenet").labels
            ('otter', 'seal')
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
        **options: Any,
    ) -> "SmoothedClassifier":
        """A classifier that names the nearest of some class prototypes.

        Args:
            prototypes: of shape (K, D), in the space of unit-length embeddings. They are used as
                given, and a later `enroll` counts each as one shot.
            labels: one for each prototype; by default 0…K−1.
            options: any other argument of the constructor.

        Returns:
            A classifier with the "prototype" head.

        Example:
            >>> SmoothedClassifier.from_prototypes(nn.Flatten(), torch.eye(2), 0.25).labels
            (0, 1)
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
        **options: Any,
    ) -> "SmoothedClassifier":
        """A classifier whose last layer was fitted elsewhere.

        Args:
            weights: of shape (K, D), for unit-length embeddings.
            biases: of shape (K,).
            labels: one for each row; by default 0…K−1.
            options: any other argument of the constructor.

        Returns:
            A classifier that can't enrol or remove a class.

        Example:
            >>> SmoothedClassifier.from_linear(nn.Flatten(), torch.eye(2), [0, 0.1], 0.25).labels
            (0, 1)
        """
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
        **options: Any,
    ) -> "SmoothedClassifier":
        """Open the classifier that `save` wrote. No code is run from the file.

        Args:
            encoder: for an architecture of your own, an instance of it. A copy of it gets the
                file's weights, and any that don't fit are an error.
            device: where to run: by default the CPU, or `encoder`'s device.
            options: `batch_size` and `progress`; a `bound` of your own, if it was saved with one;
                a `head` of your own, which is needed only to enrol or remove; and
                `precision="float32"`, for the float network of one that was saved in int8.

        Returns:
            A classifier that answers as the saved one did.

        Example:
            >>> classifier.save("animals.safetensors")
            >>> SmoothedClassifier.load("animals.safetensors").labels
            ('otter', 'seal')
        """
        checkpoint = read_checkpoint(path, encoder)
        if device is not None:
            checkpoint.encoder.to(device)
        return cls.from_checkpoint(checkpoint, path, **options)

    @classmethod
    def from_checkpoint(
        cls, checkpoint: Checkpoint, source: object, head: Head | None = None, **options: Any
    ) -> "SmoothedClassifier":
        """The classifier in a file, `source`, that is already read. What is given overrides it."""
        if checkpoint.classifier is None:
            raise InputError(
                f"'{source}' holds an encoder but no classes: use `load_encoder`, then `enroll`"
            )
        state, support = unpacked(checkpoint.classifier, source, head)
        if not (options.get("rule") or options.get("bound")):
            options["rule"], options["bound"] = state.rule, state.bound
        saved = state.model_dump(include={"sigma", "frame", "support_draws"})
        encoder, precision = checkpoint.encoder, options.pop("precision", None)
        if not (precision == "float32" and checkpoint.classifier.under("int8.")):
            encoder = saved_network(checkpoint, state, source)
        if precision not in (None, "auto", precision_name(encoder)):
            raise InputError(
                f"this classifier was enrolled in {precision_name(encoder)}: for another "
                "`precision`, enrol its support images again"
            )
        classifier = cls(encoder, head="prototype", **saved | options)
        require_same_function(checkpoint.classifier, state, classifier.sampler, source)
        classifier._support, classifier._shape = support, tuple(state.shape or ()) or None
        return classifier

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the encoder, supports, head, labels, σ, rule and precision to one file.

        Args:
            path: where to write. An older file there stays until the new one is whole.

        Example:
            >>> classifier.save("animals.safetensors")
        """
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
        module = self.sampler.encoder.module
        write_checkpoint(
            path,
            module.stand_in if isinstance(module, Quantised) else module,
            shape=self._shape,
            classifier=part,
        )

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
        return self._precision or precision_name(self.sampler.encoder.module)

    @property
    def engine(self) -> str:
        """What runs the encoder, once it has seen an image: "openvino" or "pytorch"."""
        return self.sampler.encoder.engine

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """(C, H, W), once the encoder or the first `enroll` has settled it."""
        return self._shape

    def enroll(self, images: Images, labels: Iterable[Label] | Tensor | np.ndarray) -> None:
        """Add support images to new or old classes. If one is refused, none is added.

        Args:
            images: as for `certify`.
            labels: a str or an int for each image.

        Example:
            >>> classifier.enroll("new.jpg", ["walrus"])
            >>> classifier.labels
            ('otter', 'seal', 'walrus')
        """
        batch, labels = as_batch(images, self._shape, self._frame), plain_labels(labels)
        if len(labels) != len(batch):
            raise InputError(f"{len(batch)} images need as many labels, got {len(labels)}")
        self._support.require_room(labels)
        if len(batch):
            self._settle_precision(batch.shape[1:])
            with progress_bar("enrolling", len(batch), shown=self._progress) as bar:
                embeddings = self.sampler.supports(batch, self._support_draws, bar.update)
            self._support.add(embeddings, labels)
            self._shape = tuple(batch.shape[1:])

    def remove(self, label: Label) -> None:
        """Forget a class, as if it had never been enrolled.

        Args:
            label: one of `labels`.

        Example:
            >>> classifier.remove("otter")
            >>> classifier.labels
            ('seal',)
        """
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
            tolerance: with `radius`, also stop when the true radius looks no more than this much
                above it. Such close calls take most of the time, but giving up on them can lose a
                certificate.
            expected: with `radius`, a label for each image. Sampling stops once another has won,
                since that one's radius adds nothing to certified accuracy.
            seed: for experiments only. Noise that an adversary can know voids the guarantee.

        Returns:
            A certificate for each image, in order. Its label is None on abstention.

        Example:
            >>> (certificate,) = classifier.certify("new.jpg", radius=0.1)
            >>> certificate.label, certificate.radius > 0.1
            ('seal', True)
        """
        stopping = StoppingRule.to_certify(
            alpha=alpha, n=n, radius=radius, max_samples=max_samples, tolerance=tolerance
        )
        if expected is not None and radius is None:
            raise InputError("`expected` says when to give up on a `radius`: give one too")
        images = as_batch(images, self._shape, self._frame)
        labels = None if expected is None else plain_labels(expected)
        if labels is not None:
            _require_expectable(labels, self.labels, len(images))
        with progress_bar("certifying", len(images), shown=self._progress) as bar:
            return list(self._certificates(images, stopping, seed, labels, bar.update))

    def certify_each(
        self, images: Images, *, seed: int | None = None, **options: Any
    ) -> Iterator[Certificate]:
        """Like `certify`, but each image is taken only when there is room for it.

        Args:
            images: also a generator, which may be endless.
            options: `n`, `radius`, `alpha`, `max_samples` and `tolerance`, as for `certify`.

        Returns:
            An iterator that gives each certificate, in order, as soon as it is ready.

        Example:
            >>> for certificate in classifier.certify_each(Path().glob("new*.jpg"), n=100):
            ...     print(certificate.label)
            seal
        """
        each = each_image(images, self._shape, self._frame)
        return self._certificates(each, StoppingRule.to_certify(**options), seed)

    def predict(
        self,
        images: Images,
        *,
        alpha: float = DEFAULT_ALPHA,
        max_samples: int | None = None,
        seed: int | None = None,
    ) -> list[Label | None]:
        """Label images without working out a radius, which takes far fewer draws.

        Args:
            images, alpha, max_samples, seed: as for `certify`.

        Returns:
            The smoothed classifier's label for each image, or None where it stays in doubt. Each
            label is wrong with probability at most `alpha`.

        Example:
            >>> classifier.predict(["animals/otter/1.jpg", "new.jpg"])
            ['otter', 'seal']
        """
        stopping = StoppingRule(alpha=alpha, max_samples=max_samples)
        images = as_batch(images, self._shape, self._frame)
        with progress_bar("certifying", len(images), shown=self._progress) as bar:
            return [c.label for c in self._certificates(images, stopping, seed, None, bar.update)]

    def linear_head(self) -> LinearHead:
        """The scores that the enrolled images give, on unit-length embeddings."""
        return self._support.head()

    def _at_precision(self, encoder: nn.Module, sigma: float) -> nn.Module:
        precision, self._precision = self._precision, None
        return at_precision(encoder, precision, sigma=sigma, shape=self._shape or ())

    def _settle_precision(self, shape: Sequence[int]) -> None:
        with self._support.lock:
            if self._precision:
                self._shape = tuple(shape)
                encoder = self._at_precision(self.sampler.encoder.module, self.sigma)
                self.sampler = self._sampler_of(encoder)

    def _certificates(
        self,
        images: Iterable[Tensor],
        stopping: StoppingRule,
        seed: int | None,
        expected: Sequence[Label] | None = None,
        advance: Callable[[float], object] = lambda share: None,
    ) -> Iterator[Certificate]:
        if self._precision and (first := next(images := iter(images), None)) is not None:
            self._settle_precision(first.shape)
            images = chain([first], images)
        head, entropy, sampler = self.linear_head(), seed_or_entropy(seed), self.sampler
        require_within_limits(classes=len(head.labels), n=stopping.n)
        require_reachable_by(head, self._certifier, stopping, self.sigma)
        question = Question(head, self._certifier, stopping, self._certifier.spending(stopping))
        seen: Counter[str] = Counter()  # copies of one image must not fail together

        def case(image: Tensor, label: Label | None) -> Case[None]:
            embeddings = sampler.noisy(image, seed=entropy, seen=seen)
            self._support.require_dimension(sampler.encoder.dimension(image.shape))
            return Case(None, [question._replace(expected=label)], embeddings)

        def certificate(_: None, findings: list[Finding]) -> Certificate:
            return question.certificate(findings[0], sampler)

        cases = map(case, images, expected or repeat(None))
        return starmap(certificate, schedule(cases, sampler, advance, in_order=True))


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

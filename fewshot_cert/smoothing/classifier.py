"""The smoothed few-shot classifier."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice, repeat, starmap
from pathlib import Path
from typing import Any, cast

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
from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.encoders.modules import eager, require_module
from fewshot_cert.encoders.resized import taking
from fewshot_cert.encoders.shipped import DEFAULT_CHECKPOINT
from fewshot_cert.errors import InputError
from fewshot_cert.images.files import Duplicates, image_files, note, support_files
from fewshot_cert.images.reader import DEFAULT_FRAME, Frame, checked_frame, checked_shape
from fewshot_cert.inference.precision import Precision, Quantised, at_precision, precision_name
from fewshot_cert.progress import progress_bar
from fewshot_cert.smoothing.certificate import Certificate
from fewshot_cert.smoothing.certifiers import certifier_for
from fewshot_cert.smoothing.certifiers.base import Certifier, require_reachable_by
from fewshot_cert.smoothing.fitted import Answer, FittedHead, Label, LinearHead
from fewshot_cert.smoothing.heads import Head
from fewshot_cert.smoothing.images import Images, as_batch, each_image, queries
from fewshot_cert.smoothing.noise import seed_or_entropy
from fewshot_cert.smoothing.rejection import Calibration, Threshold, calibrated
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
from fewshot_cert.validation import Count, Natural, NotNegative, Probability, checked

ENROLLED_AT_ONCE = 256
_DRAWS_FOR_THE_PRICE = 16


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
            that of the encoder's file, or else "prototype". "trimmed" withstands poisoned supports.
        trim: how many of a class's cosines that head drops at each end; by default a quarter.
        reject: whether an image that is near no class is UNKNOWN. True sets the threshold from the
            supports, and a number is the threshold itself: the least cosine to a class's mean.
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
        trim: int | None = None,
        reject: bool | float = False,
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
        self._support = SupportSet(defaults.head if head is None else head, trim=trim)
        self._support.reject = (
            reject if type(reject) is bool else checked("reject", reject, Threshold)
        )
        self._support.background, self._rounds_files = defaults.background, False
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
            options: any argument of the constructor, such as `sigma`. With `photos`, `reject` is
                on by default.

        Returns:
            A classifier whose labels are the names of the folders.

        Example:
            >>> SmoothedClassifier.from_folder("animals", "mini_imagenet").labels
            ('otter', 'seal')
        """
        classes = support_files(Path(folder).expanduser(), least=1)
        require_within_limits(classes=len(classes))
        if isinstance(checkpoint, nn.Module):
            if device is not None:
                raise InputError("an encoder runs where its weights are: move it, with `.to`")
            encoder = checkpoint
        else:
            found = torch.accelerator.current_accelerator(check_available=True)
            encoder = load_encoder(checkpoint, backbone=backbone).to(device or found or "cpu")
        certifier = certifier_for(rule=options.get("rule"), bound=options.get("bound"))
        options.setdefault("reject", rejects_by_default(encoder, certifier))
        classifier, duplicates = cls(encoder, **options), Duplicates()
        files = ((file, label) for label, files in classes.items() for file in files)
        while some := list(islice(files, ENROLLED_AT_ONCE)):
            paths, labels = zip(*some, strict=True)
            images = as_batch(paths, classifier._shape, classifier._frame)
            for image, path, label in zip(images.numpy(), paths, labels, strict=True):
                duplicates.add(image, path, label)
            classifier.enroll(images, labels)
        note(*duplicates.remarks("two classes"))
        classifier.fitted_head()  # refuses too few classes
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
        reject = options.pop("reject", None)
        if not (precision == "float32" and checkpoint.classifier.under("int8.")):
            encoder = saved_network(checkpoint, state, source)
        if precision not in (None, "auto", precision_name(encoder)):
            raise InputError(
                f"this classifier was enrolled in {precision_name(encoder)}: for another "
                "`precision`, enrol its support images again"
            )
        classifier = cls(encoder, head="prototype", **saved | options)
        require_same_function(checkpoint.classifier, state, classifier.sampler, source)
        support.background, classifier._rounds_files = (
            defaults_of(eager(checkpoint.encoder)).background,
            state.rounds_files,
        )
        if reject is not None:
            support.reject = (
                reject if type(reject) is bool else checked("reject", reject, Threshold)
            )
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
                rounds_files=self._rounds_files,
                trim=self._support.trim,
                reject=self._support.reject,
                default_threshold=self.threshold
                if self._support.reject is True and self.labels
                else None,
            )
            part = packed(state, self._support, self.sampler)
        module = self.sampler.encoder.module
        write_checkpoint(
            path,
            module.stand_in if isinstance(module, Quantised) else module,
            shape=self._shape,
            classifier=part,
            background=self._support.background,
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
    def threshold(self) -> float | None:
        """On an image's nearness to a class, below which it is UNKNOWN; or None."""
        return self._support.threshold()

    @property
    def calibration(self) -> Calibration | None:
        """The promise that `calibrate` made, unless a change since then has voided it."""
        promise = self._support.reject
        holds = isinstance(promise, Calibration) and promise.subject == self._subject()
        return cast(Calibration, promise) if holds else None

    @property
    def support(self) -> SupportSet:
        """The enrolled embeddings, for analyses."""
        return self._support

    @property
    def rounds_files(self) -> bool:
        """Whether it resizes files in 8 bits, as format 1 does. Then they get no `file_radius`."""
        return self._rounds_files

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
            with progress_bar("enrolling", len(batch), shown=self._progress) as bar:
                self._support.add(self.embed_supports(batch, bar.update), labels)

    def embed_supports(self, images: Tensor, advance: Callable[[int], object]) -> Tensor:
        """As `enroll` does, for a checked batch. That settles the classifier's `image_shape`."""
        self._settle_precision(images.shape[1:])
        embeddings = self.sampler.supports(images, self._support_draws, advance)
        self._support.require_dimension(embeddings.shape[1])
        self._shape = tuple(images.shape[1:])
        return embeddings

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

    def calibrate(
        self,
        impostors: Images,
        *,
        false_accept: float,
        radius: float = 0.0,
        alpha: float = DEFAULT_ALPHA,
        n: int | None = None,
        supports: Images | None = None,
        seed: int | None = None,
    ) -> Calibration:
        """Set the threshold so that strangers are seldom given a class, even under attack.

        Args:
            impostors: a folder or images of no enrolled class, one of each person or thing.
            false_accept: the most often that a new impostor like these is accepted in one call.
            radius: it holds after any perturbation within this ℓ2 radius.
            alpha: that of the later calls.
            n: draws of each impostor; by default twice the fewest that the radius needs.
            supports: the enrolled images again, in order. If they were embedded without noise,
                the price can be estimated only with these.

        Returns:
            The threshold, its promise and its price. Enrolling or removing calls for a new one.

        Example:
            >>> strangers = torch.rand(20, 3, 32, 32)
            >>> classifier.calibrate(strangers, false_accept=0.1, radius=0.1).impostors
            20
        """
        if not self._certifier.takes_any_head:
            raise InputError(f"`{self.bound}` takes no threshold: choose the median or mean rule")
        if isinstance(impostors, str | os.PathLike):
            impostors = image_files(Path(impostors).expanduser())
        _, each = queries(impostors, self._shape, self._frame, exactly=not self._rounds_files)
        images = list(
            {fingerprint([image]): image for image, _ in each}.values()
        )  # copies count once
        with self._support.lock:
            nearness, subject = self._support.nearness(), self._subject()
        members = nearness.supports if self._support_draws else None
        if members is None and supports is not None:
            batch = as_batch(supports, self._shape, self._frame)
            if len(batch) != len(nearness.supports):
                raise InputError(
                    f"`supports` must be the {len(nearness.supports):,} enrolled images"
                )
            members = self.sampler.supports(batch, _DRAWS_FOR_THE_PRICE, lambda _: None)
        with progress_bar("calibrating", len(images), shown=self._progress) as bar:
            found = self._support.reject = calibrated(
                nearness,
                self.sampler,
                images,
                members=members,
                rule=self.rule,
                false_accept=checked("false_accept", false_accept, Probability),
                radius=checked("radius", radius, NotNegative),
                alpha=checked("alpha", alpha, Probability),
                n=checked("n", n, Count | None),
                seed=seed_or_entropy(seed),
                subject=subject,
                advance=bar.update,
            )
        return found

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
        poisoned: int = 0,
        poisoned_in_all: bool = False,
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
            poisoned: with the trimmed head, each certificate also holds whatever replaces up to so
                many support images of each class or, with `poisoned_in_all`, of all together. A
                threshold then applies only if you gave it as a number, since the supports could
                have moved any other.
            seed: for experiments only. Noise that an adversary can know voids the guarantee.

        Returns:
            A certificate for each image, in order. Its label is a class, UNKNOWN, or None on
            abstention.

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
        head = self.fitted_head(poisoned=poisoned, poisoned_in_all=poisoned_in_all)
        count, each = queries(images, self._shape, self._frame, exactly=not self._rounds_files)
        labels = None if expected is None else plain_labels(expected)
        if labels is not None:
            _require_expectable(labels, head.labels, count)
        with progress_bar("certifying", count, shown=self._progress) as bar:
            return list(self._certificates(each, head, stopping, seed, labels, bar.update))

    def certify_each(
        self,
        images: Images,
        *,
        poisoned: int = 0,
        poisoned_in_all: bool = False,
        seed: int | None = None,
        **options: Any,
    ) -> Iterator[Certificate]:
        """Like `certify`, but each image is taken only when there is room for it.

        Args:
            images: also a generator, which may be endless.
            options: like the other arguments, as for `certify`, but without `expected`.

        Returns:
            An iterator that gives each certificate, in order, as soon as it is ready.

        Example:
            >>> for certificate in classifier.certify_each(Path().glob("new*.jpg"), n=100):
            ...     print(certificate.label)
            seal
        """
        head = self.fitted_head(poisoned=poisoned, poisoned_in_all=poisoned_in_all)
        each = each_image(images, self._shape, self._frame, exactly=not self._rounds_files)
        return self._certificates(each, head, StoppingRule.to_certify(**options), seed)

    def predict(
        self,
        images: Images,
        *,
        alpha: float = DEFAULT_ALPHA,
        max_samples: int | None = None,
        seed: int | None = None,
    ) -> list[Answer | None]:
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
        count, each = queries(images, self._shape, self._frame, exactly=not self._rounds_files)
        with progress_bar("certifying", count, shown=self._progress) as bar:
            found = self._certificates(each, self.fitted_head(), stopping, seed, None, bar.update)
            return [certificate.label for certificate in found]

    def linear_head(self) -> LinearHead:
        """The linear scores that the enrolled images give, on unit-length embeddings."""
        if self.head == "trimmed":
            raise InputError("the trimmed head is not linear: choose another for this")
        return self._support.head()

    def fitted_head(self, *, poisoned: int = 0, poisoned_in_all: bool = False) -> FittedHead:
        """All that a call with these arguments knows of the classes."""
        poisoned, support = checked("poisoned", poisoned, Natural), self._support
        with support.lock:
            if isinstance(support.reject, Calibration) and not self.calibration:
                raise InputError(
                    "the classes, σ, rule, frame or encoder have changed since the threshold was "
                    "set on impostors, so its promise is void: calibrate again"
                )
            is_constant = type(support.reject) is float
            threshold = support.threshold() if is_constant or not poisoned else None
            return support.fitted(threshold, poisoned, bool(poisoned_in_all))

    def _subject(self) -> str:
        supports = self._support.embeddings(), self._support.labels
        reading = self._frame, self._shape, self._rounds_files
        rule = self.sampler.encoder.fingerprint, self.sigma, self.rule
        return fingerprint([*rule, *reading, *supports])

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
        images: Iterable[tuple[Tensor, float | None]],
        head: FittedHead,
        stopping: StoppingRule,
        seed: int | None,
        expected: Sequence[Label] | None = None,
        advance: Callable[[float], object] = lambda share: None,
    ) -> Iterator[Certificate]:
        if self._precision and (first := next(images := iter(images), None)):
            self._settle_precision(first[0].shape)
            images = chain([first], images)
        if (promise := self.calibration) and stopping.alpha > promise.alpha:
            raise InputError(f"the threshold was calibrated for alpha={promise.alpha:g}")
        entropy, sampler = seed_or_entropy(seed), self.sampler
        require_within_limits(classes=len(head.labels), n=stopping.n)
        require_reachable_by(head, self._certifier, stopping, self.sigma)
        question = Question(head, self._certifier, stopping, self._certifier.spending(stopping))
        seen: Counter[str] = Counter()  # copies of one image must not fail together

        def case(query: tuple[Tensor, float | None], label: Label | None) -> Case[float | None]:
            image, stretch = query
            embeddings = sampler.noisy(image, seed=entropy, seen=seen)
            self._support.require_dimension(sampler.encoder.dimension(image.shape))
            return Case(stretch, [question._replace(expected=label)], embeddings)

        def certificate(stretch: float | None, findings: list[Finding]) -> Certificate:
            found = question.certificate(findings[0], sampler)
            return replace(found, file_radius=found.radius / stretch) if stretch else found

        cases = map(case, images, expected or repeat(None))
        return starmap(certificate, schedule(cases, sampler, advance, in_order=True))


def rejects_by_default(encoder: nn.Module, certifier: Certifier) -> bool:
    """Only an encoder that brings a background has a threshold that works from one shot."""
    return certifier.takes_any_head and defaults_of(eager(encoder)).background is not None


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

"""A classifier of the user's own photos: loaded or new, with the support folder enrolled."""

import hashlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fewshot_cert.encoders.checkpoint import Checkpoint, defaults_of
from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.errors import InputError, readable
from fewshot_cert.images.files import Duplicates
from fewshot_cert.images.reader import Pixels, read_exactly, read_image, read_images
from fewshot_cert.images.resampling import Resampled
from fewshot_cert.inference.precision import precision_name
from fewshot_cert.progress import progress_bar
from fewshot_cert.reporting.answers import Photo, thumbnail
from fewshot_cert.reporting.exhibits import printable
from fewshot_cert.smoothing.classifier import (
    ENROLLED_AT_ONCE,
    SmoothedClassifier,
    rejects_by_default,
)
from fewshot_cert.smoothing.stopping import require_within_limits
from fewshot_cert.validation import part_name
from fewshot_cert.workflows.models import as_certified, compiled_if_asked, encoder_at
from fewshot_cert.workflows.settings import ImagesSettings

_SAME_EMBEDDING = 1e-3


class Enrolment:
    """The classifier, and the photo behind each of its support embeddings."""

    def __init__(
        self, settings: ImagesSettings, checkpoint: Checkpoint, classes: Mapping[str, Sequence[str]]
    ) -> None:
        self._settings, self.device = settings, _device(settings.trainer)
        self.duplicates, self._digest = Duplicates(), hashlib.sha256()
        self.by_class: dict[str, list[Photo]] = {label: [] for label in classes}
        shots = min(map(len, classes.values()), default=0)
        self.trimming = settings.for_head(settings.head, shots or 10**6)
        if checkpoint.classifier and not (classes and settings.replace_classes):
            self.classifier = self._saved(checkpoint)
            self._digest.update(fingerprint([self.classifier.support.embeddings()]).encode())
        elif classes:
            self.classifier = self._new(checkpoint)
        else:
            raise InputError("`support` is required: add support=…, with a folder for each class")
        self.photos = [Photo(f"a saved image of {c!r}") for c in self.classifier.support.labels]
        self._files: dict[int, str] = {}  # by row of the support set
        require_within_limits(classes=len(classes), n=settings.stopping().n)
        self._enrol(classes)

    @property
    def digest(self) -> str:
        """Of the supports' content, whatever their files are called."""
        return self._digest.hexdigest()[:16]

    @property
    def files(self) -> list[str] | None:
        """Of the support images in order, unless some came only with a saved classifier."""
        is_whole = len(self._files) == len(self.photos)
        return [self._files[row] for row in sorted(self._files)] if is_whole else None

    def _new(self, checkpoint: Checkpoint) -> SmoothedClassifier:
        settings, reject = self._settings, self._settings.reject
        sized = encoder_at(checkpoint, channels=settings.channels, image_size=settings.image_size)
        encoder = as_certified(sized, settings, self.device)
        classifier = SmoothedClassifier(
            encoder,
            settings.sigma,
            head=settings.head,
            trim=self.trimming.trim,
            reject=rejects_by_default(checkpoint.encoder, settings.bound)
            if reject is None
            else reject,
            bound=settings.bound,
            support_draws=settings.support_draws,
            precision=precision_name(encoder),  # not its file's default
            frame=settings.frame,
            progress=False,
        )
        classifier.support.background = defaults_of(checkpoint.encoder).background
        return classifier

    def _saved(self, checkpoint: Checkpoint) -> SmoothedClassifier:
        settings, encoder = self._settings, checkpoint.encoder.to(self.device)
        classifier = SmoothedClassifier.from_checkpoint(
            replace(checkpoint, encoder=compiled_if_asked(encoder, settings, self.device)),
            settings.checkpoint,
            settings.head if callable(settings.head) else None,
            **settings.model_dump(include={"sigma", "frame", "precision", "reject"}),
            bound=settings.bound,
            progress=False,
        )
        shape, trim = classifier.image_shape or settings.shape, classifier.support.trim
        asked = part_name(settings.head), settings.support_draws, settings.shape
        if (classifier.head, classifier.support_draws, shape) != asked or settings.trim not in (
            None,
            trim,
        ):
            raise InputError(
                f"this classifier was enrolled with head={classifier.head}, trim={trim} and "
                f"support_draws={classifier.support_draws}, on images of shape {shape}: to change "
                "one of these, add support=… replace_classes=true"
            )
        return classifier

    def _enrol(self, classes: Mapping[str, Sequence[str]]) -> None:
        classifier, settings = self.classifier, self._settings
        support, saved = classifier.support, classifier.support.embeddings()
        names = {str(label): label for label in classifier.labels}  # a saved one may be a number
        files = [(label, path) for label, paths in classes.items() for path in paths]
        with progress_bar("enrolling", len(files), shown=settings.shows_progress) as bar:
            for start in range(0, len(files), ENROLLED_AT_ONCE):
                labels, paths = zip(*files[start : start + ENROLLED_AT_ONCE], strict=True)
                read = []
                for label, path, (photo, pixels) in zip(
                    labels, paths, photos(paths, settings), strict=True
                ):
                    self.by_class[label].append(photo)
                    if pixels is None:
                        print(printable(f"Left out of '{label}': {photo.error}"), file=sys.stderr)
                        continue
                    self.duplicates.add(pixels, photo.path, label)
                    self._digest.update(repr(label).encode() + pixels.tobytes())
                    read.append((names.get(label, label), photo, path, torch.from_numpy(pixels)))
                if not read:
                    continue
                images = torch.stack([pixels for *_, pixels in read])
                embeddings = classifier.embed_supports(images, bar.update)
                for (name, photo, path, _), embedding in zip(read, embeddings, strict=True):
                    # A saved classifier is often given its own folder again, with some more.
                    same = (
                        ((saved - embedding).norm(dim=1) < _SAME_EMBEDDING).nonzero()
                        if len(saved)
                        else ()
                    )
                    if known := [row for row in map(int, same) if support.labels[row] == name]:
                        self.photos[known[0]], self._files[known[0]] = photo, path
                    else:
                        support.add(embedding[None], [name])
                        self._files[len(self.photos)] = path
                        self.photos.append(photo)
        if lost := classes.keys() - {*map(str, classifier.labels)}:
            raise InputError(f"class '{min(lost)}' has no readable image: add one, or remove it")


def photos(
    paths: Sequence[str], settings: ImagesSettings, *, exactly: bool = False
) -> Iterator[tuple[Photo, Any]]:
    """Each file, with what `read_image` or `read_exactly` gives for it, or else None."""
    channels, size, _ = settings.shape
    reader = read_exactly if exactly else read_image
    found = read_images(paths, reader, size=size, channels=channels, frame=settings.frame)
    for path, image in zip(paths, found, strict=True):
        if isinstance(image, InputError):
            yield Photo(readable(path), error=readable(str(image))), None
        else:
            digest = hashlib.sha1(Path(path).read_bytes()).hexdigest()
            yield Photo(readable(path), thumbnail(_in_eight_bits(image)), digest=digest), image


def _in_eight_bits(image: Pixels | Resampled) -> Pixels:
    return np.rint(255 * image.pixels).astype(np.uint8) if isinstance(image, Resampled) else image


def _device(trainer: dict[str, Any]) -> torch.device:
    """The one that Lightning would take first."""
    wanted, devices = trainer.get("accelerator") or "auto", trainer.get("devices")
    found = torch.accelerator.current_accelerator(check_available=True)
    if wanted == "cpu" or (wanted == "auto" and found is None):
        return torch.device("cpu")
    index = devices[0] if isinstance(devices, list) and devices else 0
    present = found and wanted in ("auto", "gpu", found.type)
    if not (found and present and index in range(torch.accelerator.device_count())):
        raise InputError(f"there is no {wanted} device {index} here: set trainer.accelerator=cpu")
    return torch.device(found.type, index)

"""One run that certifies a user's own images. It caches nothing and uploads nothing."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fewshot_cert.atomic import visible_files
from fewshot_cert.cli.arithmetic import as_certified
from fewshot_cert.cli.checkpoints import encoder_at
from fewshot_cert.cli.images_settings import ImagesSettings
from fewshot_cert.cli.inheritance import Trained
from fewshot_cert.cli.provenance import provenance
from fewshot_cert.cli.run_folder import RunFolder
from fewshot_cert.encoders.checkpoint import Checkpoint, precision_of
from fewshot_cert.errors import InputError
from fewshot_cert.images.folders import image_files, support_files
from fewshot_cert.images.reading_ahead import read_images
from fewshot_cert.progress import progress_bar
from fewshot_cert.reporting.answers import Answers, Photo, thumbnail
from fewshot_cert.reporting.table_formats import printable
from fewshot_cert.smoothing.certificate import Certificate
from fewshot_cert.smoothing.classifier import SmoothedClassifier
from fewshot_cert.smoothing.limits import require_within_limits

_ENROLLED_AT_ONCE = 256


def certify_images(output: Path, settings: ImagesSettings, checkpoint: Checkpoint) -> None:
    if visible_files(output):
        raise InputError(f"'{output}' already holds files: choose another `output_dir`")
    run = _ImagesRun(settings, checkpoint)
    folder = RunFolder(output, {"images": settings.images}, {})
    try:
        run.answer_all(output)
        folder.mark_finished()
    finally:
        folder.give_up_if_untouched()
        folder.release()
    if unreadable := run.answers.unreadable:
        raise InputError(
            f"{len(unreadable):,} of the images could not be read, first '{unreadable[0].path}'. "
            "The others were used"
        )


class _ImagesRun:
    """Making one finds the images and enrols the classes."""

    def __init__(self, settings: ImagesSettings, checkpoint: Checkpoint) -> None:
        self._settings, self._goal = settings, settings.goal()
        self._progress = settings.trainer.get("enable_progress_bar") is not False
        self._files = image_files(Path(settings.images).expanduser())
        self._remarks = _remarks(settings, checkpoint)
        self._device = _device(settings.trainer)
        support: dict[str, list[Photo]] = {}
        if settings.support is None:
            self._classifier = self._saved(checkpoint)
        else:
            sized = encoder_at(
                checkpoint, channels=settings.channels, image_size=settings.image_size
            )
            self._classifier = SmoothedClassifier(
                as_certified(sized, settings, self._device),
                settings.sigma,
                head=settings.head,
                bound=settings.bound,
                support_draws=settings.support_draws,
                frame=settings.frame,
                progress=self._progress,
            )
            support = self._enrol(support_files(Path(settings.support).expanduser()))
        self.answers = Answers(
            self._classifier, support, shape=settings.shape, alpha=settings.alpha
        )

    def answer_all(self, output: Path) -> None:
        answers = self.answers
        try:
            for photo, pixels in self._read(self._files):
                line = answers.add(photo, None if pixels is None else self._certificate(pixels))
                if len(answers.found) == 1:  # by now nothing is left to refuse
                    print(*answers.preamble(), *self._remarks, "", sep="\n")
                print(printable(line), flush=True)
        finally:  # what is done is kept, even after Ctrl-C
            if done := len(answers.found):
                if done < len(self._files):
                    self._remarks.append(f"Stopped after {done:,} of {len(self._files):,} images.")
                facts = {"settings": self._settings.model_dump(), **provenance(self._device)}
                answers.write(output, self._remarks, facts)
                print(f"\n{answers.tally()} Saved in {printable(str(output))}", flush=True)

    def _certificate(self, pixels: NDArray[np.uint8]) -> Certificate:
        goal = self._goal
        return self._classifier.certify(
            pixels[None],
            n=goal.n,
            radius=goal.radii or None,
            alpha=goal.alpha,
            max_samples=goal.max_samples,
            tolerance=goal.tolerance,
            seed=self._settings.seed,
        )[0]

    def _saved(self, checkpoint: Checkpoint) -> SmoothedClassifier:
        settings = self._settings
        if checkpoint.classifier is None:
            raise InputError("`support` is required: add support=…, with a folder for each class")
        enrolled_in = precision_of(checkpoint.encoder)
        encoder = as_certified(checkpoint.encoder, settings, self._device)
        if precision_of(encoder) != enrolled_in:
            raise InputError(
                f"this classifier was enrolled in {enrolled_in}: for another `precision`, add "
                "support=…"
            )
        classifier = SmoothedClassifier.from_checkpoint(
            replace(checkpoint, encoder=encoder),
            settings.checkpoint,
            settings.sigma,
            bound=settings.bound,
            frame=settings.frame,
            progress=self._progress,
        )
        if settings.head != classifier.head or classifier.image_shape not in (None, settings.shape):
            raise InputError(
                f"this classifier was enrolled with head={classifier.head} on images of shape "
                f"{classifier.image_shape}: for another `head` or `image_size`, add support=…"
            )
        return classifier

    def _enrol(self, classes: dict[str, list[str]]) -> dict[str, list[Photo]]:
        require_within_limits(classes=len(classes), n=self._goal.n)
        support: dict[str, list[Photo]] = {label: [] for label in classes}
        files = ((label, path) for label, paths in classes.items() for path in paths)
        total = sum(map(len, classes.values()))
        with progress_bar("enrolling", total, shown=self._progress) as bar:
            while chunk := list(islice(files, _ENROLLED_AT_ONCE)):
                images, labels = [], []
                read = self._read([path for _, path in chunk])
                for (label, _), (photo, pixels) in zip(chunk, read, strict=True):
                    support[label].append(photo)
                    if pixels is None:
                        print(printable(f"Left out of '{label}': {photo.error}"), file=sys.stderr)
                    else:
                        images.append(pixels)
                        labels.append(label)
                    bar.update()
                if images:
                    self._classifier.enroll(np.stack(images), labels)
        if lost := classes.keys() - {*self._classifier.labels}:
            raise InputError(f"class '{min(lost)}' has no readable image: add one, or remove it")
        return support

    def _read(self, paths: list[str]) -> Iterator[tuple[Photo, NDArray[np.uint8] | None]]:
        channels, size, _ = self._settings.shape
        for path, image in zip(
            paths,
            read_images(paths, size=size, channels=channels, frame=self._settings.frame),
            strict=True,
        ):
            if isinstance(image, InputError):
                yield Photo(path, error=str(image)), None
            else:
                yield Photo(path, thumbnail(image)), image


def _remarks(settings: ImagesSettings, checkpoint: Checkpoint) -> list[str]:
    remarks = []
    if settings.seed is not None:
        remarks.append("A `seed` is set. Against anyone who knows it, the guarantee is void.")
    if checkpoint.classifier and settings.support:
        remarks.append("The classes are those of `support`, not the saved ones.")
    if Trained.of(checkpoint).method.name == "maml":
        remarks.append(f"The classes get the {settings.head} head, not MAML's gradient steps.")
    return remarks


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

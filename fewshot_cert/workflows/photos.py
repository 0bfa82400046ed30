"""One run that certifies a user's own images. It caches nothing and uploads nothing."""

import hashlib
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import islice, tee
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fewshot_cert.data.source import files_signature
from fewshot_cert.encoders.checkpoint import Checkpoint
from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.errors import InputError, readable
from fewshot_cert.images.files import Duplicates, image_files, support_files
from fewshot_cert.images.reader import Pixels, read_images
from fewshot_cert.inference.precision import precision_name
from fewshot_cert.progress import progress_bar
from fewshot_cert.protocol.cache import ResultCache
from fewshot_cert.reporting.answers import Answers, Photo, thumbnail
from fewshot_cert.reporting.exhibits import printable
from fewshot_cert.smoothing.certificate import Certificate
from fewshot_cert.smoothing.classifier import SmoothedClassifier
from fewshot_cert.smoothing.stopping import require_within_limits
from fewshot_cert.validation import part_name
from fewshot_cert.workflows.inheritance import Trained
from fewshot_cert.workflows.models import as_certified, compiled_if_asked, encoder_at
from fewshot_cert.workflows.run_folder import PROGRESS, provenance, require_usable, run_folder
from fewshot_cert.workflows.settings import ImagesSettings

_ENROLLED_AT_ONCE = 256
_INCIDENTAL = {"checkpoint", "backbone", "trainer", "output_dir", "compile"}
_QUERIES = "/"  # no class has this name


def certify_images(output: Path, settings: ImagesSettings, checkpoint: Checkpoint) -> None:
    require_usable(output)
    run = _ImagesRun(settings, checkpoint, output)
    with run_folder(output, run.identity, {}) as folder:
        if folder.record["finished"]:
            if folder.record.get("files") != run.signature:
                raise InputError(
                    f"'{output}' already holds files of a finished run on other images: choose "
                    "another `output_dir`"
                )
            print(f"The run in {output} has already finished.")
            return
        if not folder.is_new:
            print(f"Resuming the run in {output}", file=sys.stderr)
        run.answer_all(ResultCache(output / PROGRESS))
        folder.mark_finished(files=run.signature)
    if unreadable := run.answers.unreadable:
        raise InputError(
            f"{len(unreadable):,} of the images could not be read, first '{unreadable[0].path}'. "
            "The others were used"
        )


class _ImagesRun:
    """Enrols the support folder, and certifies each image."""

    def __init__(self, settings: ImagesSettings, checkpoint: Checkpoint, output: Path) -> None:
        self._settings, self._stopping, self._output = settings, settings.stopping(), output
        self._progress = settings.trainer.get("enable_progress_bar") is not False
        places = [Path(place).expanduser() for place in settings.images]
        self._files = image_files(*places)
        self.signature = files_signature(filter(os.path.exists, self._files))
        self._remarks = _remarks(settings, checkpoint)
        self._device = _device(settings.trainer)
        self._duplicates, self._enrolled = Duplicates(), hashlib.sha256()
        support: dict[str, list[Photo]] = {}
        if settings.support is None:
            self._classifier = self._saved(checkpoint)
            self._enrolled.update(self._classifier.linear_head().fingerprint.encode())
        else:
            folder = Path(settings.support).expanduser()
            classes = support_files(folder, queries=places, output=output)
            sized = encoder_at(
                checkpoint, channels=settings.channels, image_size=settings.image_size
            )
            encoder = as_certified(sized, settings, self._device)
            self._classifier = SmoothedClassifier(
                encoder,
                settings.sigma,
                head=settings.head,
                bound=settings.bound,
                support_draws=settings.support_draws,
                precision=precision_name(encoder),  # not its file's default
                frame=settings.frame,
                progress=self._progress,
            )
            support = self._enrol(classes)
            self._remarks += self._duplicates.remarks("two classes")
        self.answers = Answers(
            self._classifier, support, shape=settings.shape, alpha=settings.alpha
        )
        # What a path leads to is compared by its content.
        self.identity = settings.model_dump(exclude=_INCIDENTAL) | {
            "images": [os.path.abspath(place) for place in places],
            "encoder": self._classifier.sampler.encoder.fingerprint,
            "support": self._enrolled.hexdigest()[:16],
        }

    def answer_all(self, cache: ResultCache) -> None:
        """An image that the cache has is never certified again, which would spend α twice."""
        answers, output = self.answers, self._output
        try:
            for photo, certificate in self._answers(cache):
                line = answers.add(photo, certificate)
                if len(answers.found) == 1:  # by now nothing is left to refuse
                    answers.start_table(output)
                    print(*map(printable, [*answers.preamble(), *self._remarks, ""]), sep="\n")
                else:
                    answers.append(output)
                print(printable(line), flush=True)
        finally:  # what is done is shown, even after Ctrl-C
            if done := len(answers.found):
                late = self._duplicates.remarks("both `support` and `images`")
                if done < len(self._files):
                    late.append(f"Stopped after {done:,} of {len(self._files):,} images.")
                facts = {"settings": self._settings.model_dump(), **provenance(self._device)}
                answers.write(output, [*self._remarks, *late], facts)
                closing = ["", *late, f"{answers.tally()} Saved in {output}"]
                print(*map(printable, closing), sep="\n", flush=True)

    def _answers(self, cache: ResultCache) -> Iterator[tuple[Photo, Certificate | None]]:
        """In the files' order. Those that need draws go through the classifier as one stream."""

        def entries() -> Iterator[tuple[Photo, str, Any, Pixels | None]]:
            for path, (photo, pixels) in zip(self._files, self._read(self._files), strict=True):
                if pixels is None:
                    yield photo, "", None, None
                    continue
                self._duplicates.add(pixels, path, _QUERIES)
                key = fingerprint([os.path.abspath(path), torch.from_numpy(pixels)])
                yield photo, key, (kept := cache.get(key)), None if kept else pixels

        each, ahead = tee(entries())
        certificates = self._classifier.certify_each(
            (pixels for *_, pixels in ahead if pixels is not None),
            seed=self._settings.seed,
            radius=self._stopping.radii or None,
            **self._stopping.model_dump(exclude={"radii"}),
        )
        for photo, key, kept, pixels in each:
            if pixels is not None:
                cache.put(key, kept := asdict(next(certificates)))
            yield photo, Certificate(**kept) if kept else None

    def _saved(self, checkpoint: Checkpoint) -> SmoothedClassifier:
        settings = self._settings
        if checkpoint.classifier is None:
            raise InputError("`support` is required: add support=…, with a folder for each class")
        encoder = checkpoint.encoder.to(self._device)
        classifier = SmoothedClassifier.from_checkpoint(
            replace(checkpoint, encoder=compiled_if_asked(encoder, settings, self._device)),
            settings.checkpoint,
            sigma=settings.sigma,
            bound=settings.bound,
            frame=settings.frame,
            precision=settings.precision,
            progress=self._progress,
        )
        enrolled = (
            classifier.head,
            classifier.support_draws,
            classifier.image_shape or settings.shape,
        )
        if enrolled != (part_name(settings.head), settings.support_draws, settings.shape):
            raise InputError(
                f"this classifier was enrolled with head={classifier.head} and support_draws="
                f"{classifier.support_draws}, on images of shape {classifier.image_shape}: to "
                "change one of these, add support=…"
            )
        return classifier

    def _enrol(self, classes: dict[str, list[str]]) -> dict[str, list[Photo]]:
        require_within_limits(classes=len(classes), n=self._stopping.n)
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
                        self._duplicates.add(pixels, photo.path, label)
                        self._enrolled.update(repr(label).encode() + pixels.tobytes())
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
                yield Photo(readable(path), error=readable(str(image))), None
            else:
                yield Photo(readable(path), thumbnail(image)), image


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

"""One run on a user's own photos: it certifies and scores them, or else checks the support set.

No image or draw is cached, and nothing is uploaded.
"""

import json
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from dataclasses import asdict, replace
from itertools import tee
from pathlib import Path
from typing import Any, TextIO

import torch
from torch import Tensor

from fewshot_cert.data.source import files_signature
from fewshot_cert.encoders.checkpoint import Checkpoint, defaults_of
from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.encoders.tensor_files import read_tensor_file
from fewshot_cert.errors import InputError
from fewshot_cert.evaluation.support_check import check_support, expected_shares
from fewshot_cert.images.files import (
    all_files,
    class_name,
    image_files,
    same_image_remark,
    subfolders,
    support_files,
)
from fewshot_cert.protocol.cache import ResultCache
from fewshot_cert.reporting.answers import Answers, Gallery, Photo, promise_in_words
from fewshot_cert.reporting.exhibits import plain_text, printable
from fewshot_cert.reporting.formats import SUMMARY, read_json
from fewshot_cert.reporting.own_accuracy import (
    Scored,
    accuracy_table,
    check_table,
    confusion_table,
    score_summary,
    sigma_table,
)
from fewshot_cert.smoothing.certificate import Certificate, rounded_down
from fewshot_cert.smoothing.images import as_batch
from fewshot_cert.smoothing.rejection import Calibration
from fewshot_cert.workflows.enrolling import Enrolment, photos
from fewshot_cert.workflows.inheritance import Trained
from fewshot_cert.workflows.run_folder import PROGRESS, provenance, require_usable, run_folder
from fewshot_cert.workflows.settings import ImagesSettings

_INCIDENTAL = {"checkpoint", "backbone", "trainer", "output_dir", "compile", "save", "json_lines"}
_SIGMAS = (0.4, 1, 2)  # to try, in units of the encoder's own
_MOST_NAMED, _MOST_SHOWN, _NEAREST = 10, 24, 3


def certify_images(output: Path, settings: ImagesSettings, checkpoint: Checkpoint) -> None:
    require_usable(output)
    _require_replaceable(settings.save)
    records = sys.stdout if settings.json_lines else None
    with redirect_stdout(sys.stderr if records else sys.stdout):
        run = _PhotoRun(settings, checkpoint, output)
        with run_folder(output, run.identity, {}) as folder:
            if folder.record["finished"]:
                if folder.record.get("files") != run.signature:
                    raise InputError(
                        f"'{output}' already holds files of a finished run on other images: "
                        "choose another `output_dir`"
                    )
                print(f"The run in {output} has already finished.")
                run.save(read_json(output / SUMMARY).get("calibration"))
                return
            if not folder.is_new:
                print(f"Resuming the run in {output}", file=sys.stderr)
            unreadable = run.work(ResultCache(output / PROGRESS), records)
            folder.mark_finished(files=run.signature)
    if unreadable:
        raise InputError(
            f"{len(unreadable):,} of the images could not be read, first '{unreadable[0].path}'. "
            "The others were used"
        )


class _PhotoRun:
    """Enrols the support folder. `work` then certifies each image, or checks the supports."""

    def __init__(self, settings: ImagesSettings, checkpoint: Checkpoint, output: Path) -> None:
        self._settings, self._checkpoint, self._output = settings, checkpoint, output
        self._places = [Path(place).expanduser() for place in settings.images or ()]
        self._files, self._classes = image_files(*self._places), {}
        self._impostors = (
            image_files(Path(settings.impostors).expanduser()) if settings.impostors else []
        )
        if settings.support:
            others = [
                *self._places,
                *[Path(settings.impostors or "").expanduser()] * bool(self._impostors),
            ]
            folder = Path(settings.support).expanduser()
            self._classes = support_files(folder, queries=others, output=output, least=1)
        self.signature = files_signature(filter(os.path.exists, self._files))
        self._enrolment = enrolment = Enrolment(settings, checkpoint, self._classes)
        self._classifier = enrolment.classifier
        self._remarks = [
            *_remarks(settings, checkpoint),
            *enrolment.duplicates.remarks("two classes"),
        ]
        self._facts = {"settings": settings.model_dump(), **provenance(enrolment.device)}
        # What a path leads to is compared by its content.
        self.identity = settings.model_dump(exclude=_INCIDENTAL) | {
            "images": [os.path.abspath(place) for place in self._places],
            "encoder": self._classifier.sampler.encoder.fingerprint,
            "support": enrolment.digest,
            "impostors": self._impostors and files_signature(self._impostors),
        }

    def work(self, cache: ResultCache, records: TextIO | None) -> list[Photo]:
        """Gives the photos that could not be read."""
        settings, classifier = self._settings, self._classifier
        if self._impostors and not cache.get("calibration"):
            calibration = classifier.calibrate(
                self._impostors,
                false_accept=settings.false_accept,
                radius=max(settings.radius or [0.0]),
                supports=self._enrolment.files,
                **settings.model_dump(include={"alpha", "seed"}),
            )
            cache.put("calibration", calibration.model_dump())
        self.save(cache.get("calibration"))
        head = classifier.fitted_head(**self._poison)
        answers = Answers(
            classifier, head, self._enrolment.by_class, settings.shape, settings.stopping()
        )
        try:
            if self._files:
                self._answer_all(answers, cache, records)
                self._score(answers)
            else:
                if head.threshold is not None and classifier.calibration:
                    print(*promise_in_words(classifier.calibration), sep="\n")
                self._check(answers)
        finally:  # what is done is shown, even after Ctrl-C
            if answers.found or answers.tables:
                self._conclude(answers)
        return answers.unreadable

    def save(self, calibration: dict[str, Any] | None) -> None:
        if calibration:
            self._classifier.support.reject = Calibration.checked(calibration)
        self._classifier.fitted_head(**self._poison)  # refuses what couldn't answer
        if self._settings.save:
            self._classifier.save(self._settings.save)
            print(printable(f"The classifier is saved in {self._settings.save}"))

    @property
    def _poison(self) -> dict[str, Any]:
        return self._settings.model_dump(include={"poisoned", "poisoned_in_all"})

    def _answer_all(self, answers: Answers, cache: ResultCache, records: TextIO | None) -> None:
        for photo, certificate in self._answers(cache):
            if not answers.found:  # by now nothing is left to refuse
                print(*map(printable, [*answers.preamble(), *self._remarks, ""]), sep="\n")
            row = answers.add(self._output, photo, certificate)
            line = json.dumps(row) if records else printable(answers.line(photo, certificate))
            print(line, file=records, flush=True)

    def _answers(self, cache: ResultCache) -> Iterator[tuple[Photo, Certificate | None]]:
        """In the files' order. One that the cache has is not redone, which would spend α twice."""
        settings, exactly, truths = (
            self._settings,
            not self._classifier.rounds_files,
            self._truths(),
        )

        def entries() -> Iterator[tuple[Photo, str, Any, Any]]:
            read = photos(self._files, settings, exactly=exactly)
            for path, (photo, image) in zip(self._files, read, strict=True):
                photo = replace(photo, truth=truths.get(path))
                if image is None:
                    yield photo, "", None, None
                    continue
                pixels = torch.from_numpy(image.pixels if exactly else image)
                key = fingerprint([os.path.abspath(path), pixels])
                yield photo, key, (kept := cache.get(key)), None if kept else image

        each, ahead = tee(entries())
        stopping = settings.stopping()
        certificates = self._classifier.certify_each(
            (image for *_, image in ahead if image is not None),
            seed=settings.seed,
            radius=stopping.radii or None,
            **stopping.model_dump(exclude={"radii"}) | self._poison,
        )
        for photo, key, kept, image in each:
            if image is not None:
                cache.put(key, kept := next(certificates).to_dict())
            yield photo, Certificate.from_dict(kept) if kept else None

    def _truths(self) -> dict[str, str]:
        """Each file's folder, where `images` holds one that is named after an enrolled class."""
        truths: dict[str, str] = {}
        enrolled = {*map(str, self._classifier.labels)}
        for place in filter(Path.is_dir, self._places):
            named = [(class_name(folder.name), folder) for folder in subfolders(place)]
            if enrolled & {name for name, _ in named}:
                truths |= {file: name for name, folder in named for file in all_files(folder)}
        return truths

    def _score(self, answers: Answers) -> None:
        classifier, enrolled = self._classifier, {*map(str, self._classifier.labels)}
        labelled = [
            (path, photo, Scored(photo.truth if photo.truth in enrolled else None, certificate))
            for path, (photo, certificate) in zip(self._files, answers.found, strict=True)
            if photo.truth and certificate
        ]
        if not (scored := [each for *_, each in labelled]):
            return
        radii = answers.stopping.radii or [classifier.sigma * share for share in (0.5, 1, 2)]
        self._facts["score"] = score_summary(scored, radii)
        answers.tables += [
            accuracy_table(self._facts["score"]),
            confusion_table(scored, classifier.labels),
        ]
        wrong = [w for w in labelled if w[2].certificate.outcome == "class" and not w[2].is_right]
        worst, rows = sorted(wrong, key=lambda w: -w[2].certificate.radius)[:_MOST_NAMED], []
        for path, photo, (_, found) in worst:
            image = as_batch(path, self._settings.shape, classifier.frame)
            nearest = self._nearest(classifier.sampler.clean(image)[0].cpu(), found.label)
            radius = rounded_down(found.radius, 3)
            sentence = f"{photo.path} is {photo.truth}, but got {found.label} with radius {radius}."
            rows.append((sentence, [photo, *nearest]))
        answers.galleries.append(
            Gallery("The surest mistakes, beside their nearest supports", rows)
        )

    def _check(self, answers: Answers) -> None:
        support, known = self._classifier.support, self._enrolment.photos
        check, embeddings = check_support(self._classifier), support.embeddings()
        answers.tables.append(check_table(check, Counter(support.labels)))
        misfiled = [
            (
                f"{known[row].path} is filed as {support.labels[row]}, but looks like {other}.",
                [known[row], *self._nearest(embeddings[row], other)],
            )
            for row, other, _ in check.misfiled[:_MOST_SHOWN]
        ]
        alike = [
            (f"{known[a].path} and {known[b].path} are nearly the same.", [known[a], known[b]])
            for a, b in check.near_duplicates[:_MOST_SHOWN]
        ]
        answers.galleries += [
            Gallery("Photos that look misfiled", misfiled),
            Gallery("Near-duplicates", alike),
        ]
        self._facts["check"] = {
            "accuracy": check.accuracy and asdict(check.accuracy),
            "by_class": {str(c): share and asdict(share) for c, share in check.by_class.items()},
            "misfiled": [{"image": known[r].path, "looks_like": c} for r, c, _ in check.misfiled],
            "near_duplicates": [[known[a].path, known[b].path] for a, b in check.near_duplicates],
            "confusions": check.confusions,
        }
        if check.accuracy and self._settings.radius and self._classes:
            self._recommend_sigma(answers, max(self._settings.radius))

    def _recommend_sigma(self, answers: Answers, radius: float) -> None:
        own, shares = defaults_of(self._checkpoint.encoder).sigma, {}
        sigmas = {own * each for each in _SIGMAS} | {self._settings.sigma, max(radius / 2, own)}
        paths = [path for paths in self._classes.values() for path in paths]
        for sigma in sorted(sigmas):
            settings = self._settings.model_copy(update={"sigma": sigma, "replace_classes": True})
            is_made = sigma == self._settings.sigma and not self._checkpoint.classifier
            enrolment = (
                self._enrolment if is_made else Enrolment(settings, self._checkpoint, self._classes)
            )
            images = (torch.from_numpy(x) for _, x in photos(paths, settings) if x is not None)
            shares[sigma] = expected_shares(enrolment.classifier, images, radius)
        best = max(shares, key=lambda sigma: (*shares[sigma][::-1], -abs(sigma - own)))
        answers.tables.append(sigma_table(shares, radius, best))
        self._facts["check"] |= {
            "sigma": best,
            "by_sigma": {f"{s:g}": v for s, v in shares.items()},
        }

    def _nearest(self, embedding: Tensor, label: object) -> list[Photo]:
        support = self._classifier.support
        rows = [row for row, other in enumerate(support.labels) if other == label]
        best = (support.embeddings()[rows] @ embedding).argsort(descending=True)[:_NEAREST]
        return [self._enrolment.photos[rows[place]] for place in best.tolist()]

    def _conclude(self, answers: Answers) -> None:
        supports = {p.digest: p.path for p in self._enrolment.photos if p.digest}
        twice = [(supports[p.digest], p.path) for p, _ in answers.found if p.digest in supports]
        late = [same_image_remark("both `support` and `images`", twice)] if twice else []
        if (done := len(answers.found)) < len(self._files):
            late.append(f"Stopped after {done:,} of {len(self._files):,} images.")
        answers.write(self._output, [*self._remarks, *late], self._facts)
        for table in answers.tables:
            if table.name != "confusions":
                first_rows = plain_text(replace(table, rows=table.rows[:_MOST_SHOWN]))
                print(f"\n{table.title}. {table.note}\n\n{first_rows}")
        named = (
            [] if self._files else [s for g in answers.galleries for s, _ in g.rows[:_MOST_NAMED]]
        )
        remarks = late if self._files else [*self._remarks, *named]
        closing = f"{answers.tally()} " * bool(self._files) + f"Saved in {self._output}"
        print(*map(printable, ["", *remarks, closing]), sep="\n", flush=True)


def _require_replaceable(save: str | None) -> None:
    """Before any work. Only an earlier classifier is replaced."""
    if save is None:
        return
    if not (path := Path(save).expanduser()).parent.is_dir():
        raise InputError(f"there is no folder '{path.parent}' to save in: make it")
    with suppress(InputError):
        header = read_tensor_file(path).header
        if isinstance(header, dict) and header.get("classifier"):
            return
    if path.exists():
        raise InputError(f"'{path}' is no saved classifier, and would be lost: `save` elsewhere")


def _remarks(settings: ImagesSettings, checkpoint: Checkpoint) -> list[str]:
    remarks = []
    if settings.seed is not None:
        remarks.append("A `seed` is set. Against anyone who knows it, the guarantee is void.")
    if checkpoint.classifier and settings.support and not settings.replace_classes:
        remarks.append("The photos of `support` are added to the saved classes.")
    if Trained.of(checkpoint).method.name == "maml":
        remarks.append(f"The classes get the {settings.head} head, not MAML's gradient steps.")
    return remarks

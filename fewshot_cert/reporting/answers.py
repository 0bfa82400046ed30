"""The answers for a user's own images: in words, as records and as a page."""

import base64
import io
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fewshot_cert.atomic import write_text
from fewshot_cert.reporting.exhibits import Table
from fewshot_cert.reporting.formats import (
    CERTIFICATES,
    OWN_IMAGES,
    SUMMARY,
    csv_lines,
    write_csv,
    write_json,
)
from fewshot_cert.reporting.page import PAGE, filled
from fewshot_cert.smoothing.certificate import Certificate, poison_in_words, rounded_down
from fewshot_cert.smoothing.classifier import SmoothedClassifier
from fewshot_cert.smoothing.fitted import UNKNOWN, FittedHead
from fewshot_cert.smoothing.rejection import Calibration
from fewshot_cert.smoothing.stopping import StoppingRule

_THUMBNAIL_SIDE = 128
_MOST_CARDS, _MOST_CLASSES = 500, 200  # on the page, which must open quickly
_GREY_LEVEL = 1 / 255
# `episode` stays empty: it is there for code that also reads a benchmark's table.
_FIRST_COLUMNS = ("number", "image", "prediction", "radius", "grey_levels", "error", "episode")
_COLUMNS = (*dict.fromkeys([*_FIRST_COLUMNS, *(f.name for f in fields(Certificate))]), "outcome")


@dataclass(frozen=True)
class Photo:
    """A file, and what the model saw of it or why it saw nothing."""

    path: str
    thumbnail: str | None = None  # a JPEG, in base 64
    error: str | None = None
    digest: str | None = None  # of the file
    truth: str | None = None  # the class of its folder


class Gallery(NamedTuple):
    """Rows of photos to compare, each with a sentence."""

    title: str
    rows: Sequence[tuple[str, Sequence[Photo]]]


def thumbnail(pixels: NDArray[np.uint8]) -> str:
    image = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.save(content := io.BytesIO(), "JPEG", quality=90, subsampling=0)
    return base64.b64encode(content.getvalue()).decode()


def grey_levels(radius: float, values: int) -> float:
    """The change to each of so many values, in levels out of 255, that has this ℓ2 norm."""
    return 255 * min(radius / math.sqrt(values), 1)


@dataclass
class Answers:
    """`support` has the photos of each class that wasn't enrolled earlier."""

    classifier: SmoothedClassifier
    head: FittedHead
    support: Mapping[str, Sequence[Photo]]
    shape: tuple[int, int, int]
    stopping: StoppingRule
    found: list[tuple[Photo, Certificate | None]] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    galleries: list[Gallery] = field(default_factory=list)

    def add(self, folder: Path, photo: Photo, certificate: Certificate | None) -> dict[str, Any]:
        """Record one answer in the table at once, in case the run is killed. Gives its row."""
        if not self.found:
            write_csv(folder / CERTIFICATES, [_COLUMNS])
        self.found.append((photo, certificate))
        row = self._row(len(self.found), photo, certificate)
        with (folder / CERTIFICATES).open("a", encoding="utf-8", newline="") as table:
            table.write(csv_lines([row.values()]))
        return row

    def line(self, photo: Photo, certificate: Certificate | None) -> str:
        heading, *details = self._in_words(photo, certificate)[:3]
        return f"{photo.path}: {heading} ({': '.join(details)})"

    @property
    def unreadable(self) -> list[Photo]:
        support = [photo for photos in self.support.values() for photo in photos]
        return [photo for photo in (*support, *(p for p, _ in self.found)) if photo.error]

    def preamble(self) -> list[str]:
        classifier, head, side = self.classifier, self.head, self.shape[1]
        seen = "each image's central square" if classifier.frame == "crop" else "each whole image"
        lines = [
            f"{len(head.labels):,} class{'es' * (len(head.labels) > 1)}; {classifier.rule} rule, "
            f"{classifier.bound} bound, σ = {classifier.sigma:g}.",
            f"The model sees {seen}, at {side}×{side}. There, no change "
            "within the ℓ2 radius alters the label.",
            f"Each such claim is false with probability at most {self.stopping.alpha:g}. It says "
            "that the label is stable, not that it is right.",
        ]
        if head.poisoned:
            lines.append(f"It also holds {poison_in_words(head.poisoned, head.poisoned_in_all)}.")
        if head.threshold is None:
            because = ", since the supports could have moved a threshold" * bool(head.poisoned)
            return [*lines, f"Every image is taken for one of the classes{because}."]
        threshold = math.ceil(1e4 * head.threshold) / 1e4  # users give it back, as `reject`
        lines.append(f"Below a nearness of {threshold:g} to every class, it is none of them.")
        if not (promise := classifier.calibration):
            return [*lines, "That turns away what is foreign, but not what is merely similar."]
        return [*lines, *promise_in_words(promise)]

    def tally(self) -> str:
        """A class counts as certified only if its radius passes all that was asked for."""
        asked = max(self.stopping.radii, default=0)
        counts = Counter(
            "short" if c.outcome == "class" and c.radius <= asked else c.outcome
            for _, c in self.found
            if c
        )
        parts = [f"{counts['class']:,} certified{f' at radius {asked:g}' * (asked > 0)}"]
        parts += [f"{counts['short']:,} with a smaller radius"] * bool(counts["short"])
        parts += [f"{counts['unknown']:,} none of these"] * (self.head.threshold is not None)
        unread = len(self.found) - counts.total()
        return ", ".join([*parts, f"{counts['abstain']:,} abstained", f"{unread:,} unreadable."])

    def write(self, folder: Path, remarks: Sequence[str], facts: Mapping[str, Any]) -> None:
        classifier = self.classifier
        calibration = None if self.head.threshold is None else classifier.calibration
        summary = {
            OWN_IMAGES: True,
            "certificates": [self._row(n, *answer) for n, answer in enumerate(self.found, 1)],
            "classes": classifier.labels,
            "image_shape": self.shape,
            "precision": classifier.precision,
            "engine": classifier.engine,
            "threshold": self.head.threshold,
            "calibration": calibration and calibration.model_dump(),
            "unreadable": {photo.path: photo.error for photo in self.unreadable},
            "remarks": remarks,
        }
        write_json(folder / SUMMARY, summary | dict(facts))
        # Of too many, those that need a look come first.
        is_many = len(self.found) > _MOST_CARDS
        shown = sorted(self.found, key=lambda answer: is_many and _outcome(answer[1]) == "class")
        promise = promise_in_words(calibration) if calibration else []
        page = filled(
            "answers.html",
            title="Certificates" if self.found else "The support set",
            lines=[self.tally(), *self.preamble()] if self.found else self.preamble()[:1] + promise,
            remarks=remarks,
            tables=self.tables,
            galleries=self.galleries,
            answers=[(p, _outcome(c), self._in_words(p, c)) for p, c in shown[:_MOST_CARDS]],
            more_answers=len(shown[_MOST_CARDS:]),
            classes={c: self.support.get(str(c), ()) for c in classifier.labels[:_MOST_CLASSES]},
            more_classes=len(classifier.labels[_MOST_CLASSES:]),
        )
        write_text(folder / PAGE, page)

    def _in_words(self, photo: Photo, found: Certificate | None) -> list[str]:
        if found is None:
            return ["unreadable", str(photo.error)]
        if found.label is None:
            return ["abstain", "radius 0", f"no clear winner in {found.samples:,} samples"]
        every = grey_levels(found.radius, math.prod(self.shape))
        one = grey_levels(found.radius, self.shape[0])
        worth = (
            "less than one grey level in one pixel, so it covers no real change"
            if found.radius < _GREY_LEVEL
            else f"up to {rounded_down(every, 2)} grey levels of 255 on every pixel, or "
            f"{rounded_down(one, 0)} on one"
        )
        name = "[none of these]" if found.label is UNKNOWN else str(found.label)
        words = [name, f"radius {rounded_down(found.radius, 4)}", worth]
        if found.file_radius:
            words.append(f"radius {rounded_down(found.file_radius, 4)} in the file's own pixels")
        return words

    def _row(self, number: int, photo: Photo, found: Certificate | None) -> dict[str, Any]:
        row = dict.fromkeys(_COLUMNS) | (found.to_dict() if found else {"outcome": "error"})
        row |= {"prediction": row["label"], "label": photo.truth}
        row["grey_levels"] = found and grey_levels(found.radius, math.prod(self.shape))
        return row | {"number": number, "image": photo.path, "error": photo.error}


def promise_in_words(promise: Calibration) -> list[str]:
    confident = math.ceil(1000 * promise.confident_false_accept) / 10
    lines = [
        f"After any change within radius {promise.radius:g}, a new impostor like your "
        f"{promise.impostors:,} is accepted at most {100 * promise.false_accept:g}% of the time, "
        f"on average over calibrations; for this one, {confident:g}% with 95% confidence."
    ]
    if (price := promise.members_turned_away) is not None:
        lines.append(f"The price: about {price:.0%} of true members are turned away.")
    return lines


def _outcome(certificate: Certificate | None) -> str:
    return certificate.outcome if certificate else "error"

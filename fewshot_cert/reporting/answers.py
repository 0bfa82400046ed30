"""The answers for a user's own images: in words, as records and as a page."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fewshot_cert.atomic import write_text
from fewshot_cert.reporting.formats import (
    CERTIFICATES,
    OWN_IMAGES,
    SUMMARY,
    csv_lines,
    write_csv,
    write_json,
)
from fewshot_cert.reporting.page import PAGE, filled
from fewshot_cert.smoothing.certificate import Certificate, rounded_down
from fewshot_cert.smoothing.classifier import SmoothedClassifier

_THUMBNAIL_SIDE = 128
# `episode` and `label` stay empty: they are there for code that also reads a benchmark's table.
_FIRST_COLUMNS = ("number", "image", "prediction", "radius", "grey_levels", "error", "episode")
_COLUMNS = tuple(dict.fromkeys([*_FIRST_COLUMNS, *(field.name for field in fields(Certificate))]))


@dataclass(frozen=True)
class Photo:
    """A file, and what the model saw of it or why it saw nothing."""

    path: str
    thumbnail: str | None = None  # a JPEG, in base 64
    error: str | None = None


def thumbnail(pixels: NDArray[np.uint8]) -> str:
    image = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.save(content := io.BytesIO(), "JPEG", quality=90, subsampling=0)
    return base64.b64encode(content.getvalue()).decode()


def grey_levels(radius: float, values: int) -> float:
    """The change to each of so many values, in levels out of 255, that has this ℓ2 norm."""
    return 255 * min(radius / math.sqrt(values), 1)


class Answers:
    """`support` has the photos of each class that wasn't enrolled earlier."""

    def __init__(
        self,
        classifier: SmoothedClassifier,
        support: Mapping[str, Sequence[Photo]],
        *,
        shape: tuple[int, int, int],
        alpha: float,
    ) -> None:
        self._classifier, self._support = classifier, support
        self._shape, self._alpha = shape, alpha
        self.found: list[tuple[Photo, Certificate | None]] = []

    def start_table(self, folder: Path) -> None:
        """Write the rows so far. `append` keeps them up to date, in case the run is killed."""
        rows = [self._row(number, *answer).values() for number, answer in enumerate(self.found, 1)]
        write_csv(folder / CERTIFICATES, [_COLUMNS, *rows])

    def append(self, folder: Path) -> None:
        """Add the latest answer to the table."""
        row = self._row(len(self.found), *self.found[-1])
        with (folder / CERTIFICATES).open("a", encoding="utf-8", newline="") as table:
            table.write(csv_lines([row.values()]))

    def add(self, photo: Photo, certificate: Certificate | None) -> str:
        """Record one answer, and give it in a line."""
        self.found.append((photo, certificate))
        heading, *details = self._in_words(photo, certificate)
        return f"{photo.path}: {heading} ({': '.join(details)})"

    @property
    def unreadable(self) -> list[Photo]:
        support = [photo for photos in self._support.values() for photo in photos]
        return [photo for photo in (*support, *(p for p, _ in self.found)) if photo.error]

    def preamble(self) -> list[str]:
        classifier, side = self._classifier, self._shape[1]
        seen = "each image's central square" if classifier.frame == "crop" else "each whole image"
        return [
            f"{len(classifier.labels):,} classes; {classifier.rule} rule, {classifier.bound} "
            f"bound, σ = {classifier.sigma:g}.",
            f"The model sees {seen}, at {side}×{side}. There, no change "
            "within the ℓ2 radius alters the label.",
            f"Each such claim is false with probability at most {self._alpha:g}. It says that "
            "the label is stable, not that it is right.",
        ]

    def tally(self) -> str:
        certificates = [certificate for _, certificate in self.found if certificate]
        named = sum(certificate.label is not None for certificate in certificates)
        abstained, unread = len(certificates) - named, len(self.found) - len(certificates)
        return f"{named:,} certified, {abstained:,} abstained, {unread:,} unreadable."

    def write(self, folder: Path, remarks: Sequence[str], facts: Mapping[str, Any]) -> None:
        rows = [self._row(number, *answer) for number, answer in enumerate(self.found, 1)]
        self.start_table(folder)
        summary = {
            OWN_IMAGES: True,
            "certificates": rows,
            "classes": self._classifier.labels,
            "image_shape": self._shape,
            "precision": self._classifier.precision,
            "engine": self._classifier.engine,
            "unreadable": {photo.path: photo.error for photo in self.unreadable},
            "remarks": remarks,
        }
        write_json(folder / SUMMARY, summary | dict(facts))
        page = filled(
            "answers.html",
            lines=[self.tally(), *self.preamble()],
            remarks=remarks,
            answers=[(*answer, self._in_words(*answer)) for answer in self.found],
            classes={c: self._support.get(str(c), ()) for c in self._classifier.labels},
        )
        write_text(folder / PAGE, page)

    def _in_words(self, photo: Photo, certificate: Certificate | None) -> list[str]:
        if certificate is None:
            return ["unreadable", str(photo.error)]
        if certificate.label is None:
            return ["abstain", "radius 0", f"no clear winner in {certificate.samples:,} samples"]
        every = grey_levels(certificate.radius, math.prod(self._shape))
        one = grey_levels(certificate.radius, self._shape[0])
        return [
            str(certificate.label),
            f"radius {rounded_down(certificate.radius, 4)}",
            f"up to {rounded_down(every, 2)} grey levels of 255 on every pixel, or "
            f"{rounded_down(one, 0)} on one",
        ]

    def _row(self, number: int, photo: Photo, certificate: Certificate | None) -> dict[str, Any]:
        row = dict.fromkeys(_COLUMNS)
        if certificate:
            row |= certificate.to_dict() | {"label": None, "prediction": certificate.label}
            row["grey_levels"] = grey_levels(certificate.radius, math.prod(self._shape))
        return row | {"number": number, "image": photo.path, "error": photo.error}

"""What a report is made of. All text here is plain: each output format escapes it for itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # a page without charts needn't wait for it
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Table:
    name: str  # the stem of its files
    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Chart:
    name: str  # the stem of its files
    title: str
    note: str
    figure: "Figure"
    shows_images: bool = False  # the user's own, which are uploaded only on request


Exhibit = Table | Chart

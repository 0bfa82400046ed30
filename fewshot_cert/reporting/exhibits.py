"""What a report is made of, and a table as terminal text, Markdown and LaTeX.

An exhibit's text is plain. Each output format escapes it for itself, so that text stays text.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pylatexenc.latexencode import unicode_to_latex
from tabulate import tabulate

if TYPE_CHECKING:  # a page without charts needn't wait for it
    from matplotlib.figure import Figure
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_<>|&~$]|(?<=\])[(\[]")


@dataclass(frozen=True)
class Table:
    name: str  # the stem of its files
    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    records: Sequence[Mapping[str, object]] = ()  # the same rows, with numbers as numbers

    @property
    def cells(self) -> list[Iterable[object]]:
        """For a spreadsheet, with the header first."""
        if not self.records:
            return [self.header, *self.rows]
        return [self.records[0].keys(), *(record.values() for record in self.records)]


@dataclass(frozen=True)
class Chart:
    name: str  # the stem of its files
    title: str
    note: str
    figure: "Figure"
    shows_images: bool = False  # the user's own, which are uploaded only on request


Exhibit = Table | Chart


def printable(text: str) -> str:
    """One line, with nothing in it that a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def plain_text(table: Table) -> str:
    return _with_pipes(table, printable)


def markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(text))

    return f"**{escaped(table.title)}.** {escaped(table.note)}\n\n{_with_pipes(table, escaped)}\n"


def latex(table: Table) -> str:
    """A tabular for \\input. It needs the booktabs package."""

    def escaped(text: str) -> str:
        # The braces keep a leading [ or * from being read as part of the last row's \\.
        body = unicode_to_latex(printable(text), unknown_char_warning=False)
        return "{" + body.replace("|", r"\textbar{}") + "}"

    header, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in (table.header, *table.rows))
    lines = [
        f"% {printable(table.title)}. {printable(table.note)}",
        rf"\begin{{tabular}}{{{'l' * len(table.header)}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _with_pipes(table: Table, escaped: Callable[[str], str]) -> str:
    header, *rows = ([escaped(cell) for cell in row] for row in (table.header, *table.rows))
    return tabulate(rows, header, "github", disable_numparse=True)

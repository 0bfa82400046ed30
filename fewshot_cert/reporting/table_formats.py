"""A table as terminal text, Markdown and LaTeX. In each, a cell's text stays text."""

import re
from collections.abc import Callable

from pylatexenc.latexencode import unicode_to_latex
from tabulate import tabulate

from fewshot_cert.reporting.exhibits import Table

_MARKDOWN_SYNTAX = re.compile(r"[\\`*_<>|&~$]|(?<=\])[(\[]")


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

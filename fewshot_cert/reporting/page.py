"""Exhibits as one self-contained page, and as files for a paper."""

import base64
import io
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from fewshot_cert.atomic import write_bytes, write_text
from fewshot_cert.reporting.exhibits import Chart, Exhibit, Table, latex, markdown
from fewshot_cert.reporting.formats import write_csv

PAGE, FILES = "report.html", "report"
_DOTS_AN_INCH = 150


def write_page(folder: Path, title: str, lines: Sequence[str], exhibits: Sequence[Exhibit]) -> None:
    """Write the page and, in a folder beside it, each exhibit in every format."""
    charts = {each.name: rendered(each, "png") for each in exhibits if isinstance(each, Chart)}
    pictures = {name: base64.b64encode(png).decode() for name, png in charts.items()}
    page = filled("page.html", title=title, lines=lines, exhibits=exhibits, pictures=pictures)
    folder.mkdir(parents=True, exist_ok=True)
    write_text(folder / PAGE, page)  # first, since it is what marks the other files as ours
    (folder / FILES).mkdir(exist_ok=True)
    for exhibit in exhibits:
        stem = folder / FILES / exhibit.name
        if isinstance(exhibit, Table):
            write_csv(stem.with_suffix(".csv"), exhibit.cells)
            write_text(stem.with_suffix(".md"), markdown(exhibit))
            write_text(stem.with_suffix(".tex"), latex(exhibit))
        else:
            write_bytes(stem.with_suffix(".png"), charts[exhibit.name])
            write_bytes(stem.with_suffix(".pdf"), rendered(exhibit, "pdf"))


def filled(template: str, **values: object) -> str:
    source = files(__package__).joinpath(template).read_text(encoding="utf-8")
    return (
        Environment(autoescape=True, undefined=StrictUndefined).from_string(source).render(values)
    )


def rendered(chart: Chart, file_format: str) -> bytes:
    import matplotlib  # a page without charts needn't wait for it

    content = io.BytesIO()
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # publishers refuse Type 3 fonts
        chart.figure.savefig(content, format=file_format, dpi=_DOTS_AN_INCH)
    chart.figure.set_layout_engine("none")  # it is laid out now, and that is half of the work
    return content.getvalue()

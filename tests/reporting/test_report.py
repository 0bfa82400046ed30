import json
import shutil
from html.parser import HTMLParser
from itertools import product

import pytest
from pylatexenc.latex2text import LatexNodes2Text

from fewshot_cert.reporting.exhibits import Table, latex, markdown, plain_text
from fewshot_cert.reporting.formats import read_csv, write_csv
from fewshot_cert.reporting.records import read_run
from fewshot_cert.reporting.series import Comparison
from tests.commands import run, summary, table

NAME = r"=<img src=x>|$\bad{a}_&%#[x](y)"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def copy_records(checkpoint, folder, title="glyphs", **settings):
    folder.mkdir(parents=True)
    shutil.copy(checkpoint.parent / "certificates.csv", folder)
    record = summary(checkpoint.parent)
    record["settings"] |= settings
    record["dataset"]["title"] = title
    (folder / "summary.json").write_text(json.dumps(record))
    return folder


def test_the_records_alone_rebuild_the_same_report(checkpoint, tmp_path):
    folder = copy_records(checkpoint, tmp_path / checkpoint.parent.name)
    run("report", folder)
    assert (folder / "report.html").read_bytes() == (checkpoint.parent / "report.html").read_bytes()


def test_a_grid_gets_every_figure_and_table_in_every_format(checkpoint, tmp_path):
    for job, (sigma, alpha, n) in enumerate(product((0.5, 0.25), (0.01, 0.001), (200, 1000))):
        copy_records(checkpoint, tmp_path / str(job), sigma=sigma, alpha=alpha, n=n)
    run("report", tmp_path)
    made = {path.name for path in (tmp_path / "report").iterdir()}
    figures = product(("by_sigma", "by_n", "by_bound", "samples"), ("pdf", "png"))
    tables = product(("certified_accuracy", "time_per_image", "abstentions"), ("csv", "md", "tex"))
    assert {".".join(name) for name in (*figures, *tables)} <= made
    abstentions = table(tmp_path / "report" / "abstentions.csv")
    assert list(abstentions[0]) == ["σ", "n", "bound", "α = 0.001", "α = 0.01"]
    assert len(abstentions) == 8
    links = [a.get("src") or a.get("href") for _, a in Page(tmp_path / "report.html").tags]
    assert all(link.startswith(("data:", "#")) for link in links if link)

    comparison = Comparison([read_run(tmp_path / str(job), str(job)) for job in range(8)])
    shown = [[s.named(["sigma", "alpha", "n"]) for s in p] for p in comparison.panels("sigma")]
    assert shown == 2 * [["σ = 0.25, α = 0.001, n = 1,000", "σ = 0.5, α = 0.001, n = 1,000"]]


@pytest.mark.parametrize(
    ("second", "keys"),
    [
        ({"sigma": 0.5, "train_sigma": 0.5}, ["sigma"]),
        ({"sigma": 0.5, "title": "other"}, ["data", "sigma"]),
        ({"noise_probability": 0}, ["noise_probability"]),
        ({}, ["run"]),
    ],
)
def test_runs_are_told_apart_by_what_matters(checkpoint, tmp_path, second, keys):
    folders = (
        copy_records(checkpoint, tmp_path / "a"),
        copy_records(checkpoint, tmp_path / "b", **second),
    )
    assert Comparison([read_run(f, f.name) for f in folders]).keys == [*keys, "bound"]


def test_class_and_data_names_stay_text_in_the_page_and_its_files(checkpoint, tmp_path):
    folder = copy_records(checkpoint, tmp_path / "run", title=NAME)
    rows = [row | {"label": NAME} for row in read_csv(folder / "certificates.csv")]
    write_csv(folder / "certificates.csv", [rows[0], *(row.values() for row in rows)])
    run("report", folder)
    page = Page(folder / "report.html")
    assert page.text.count(NAME) == 3  # the title, the heading and the class
    assert ("img", {"src": "x"}) not in page.tags
    assert table(folder / "report" / "classes.csv")[0]["class"] == f"'{NAME}"


def test_a_cell_stays_text_in_markdown_latex_and_a_terminal():
    shown = Table("t", "T", "", ["σ"], [[NAME], ["a\n\x1b[31m"]])
    assert r"=\<img src=x\>\|\$\\bad{a}\_\&%#[x]\(y)" in markdown(shown)
    assert r"a\n\x1b[31m" in plain_text(shown)
    row = latex(shown).splitlines()[5]
    assert row == (
        r"{=\ensuremath{<}img src=x\ensuremath{>}"
        r"\textbar{}\${\textbackslash}bad\{a\}\_\&\%\#[x](y)} \\"
    )
    assert LatexNodes2Text().latex_to_text(latex(shown).splitlines()[3]).strip() == "σ"


@pytest.mark.parametrize(
    ("name", "damage", "reason"),
    [
        ("certificates.csv", lambda text: text[: len(text) // 2], "damaged|the rows"),
        ("certificates.csv", lambda text: "".join(text.splitlines(True)[:5]), "the rows"),
        ("summary.json", lambda text: text[:99], "is damaged"),
        ("summary.json", lambda text: text.replace('"format": 1', '"format": 2'), "upgrade"),
    ],
)
def test_damaged_records_are_named(checkpoint, tmp_path, name, damage, reason):
    path = copy_records(checkpoint, tmp_path / "run") / name
    path.write_text(damage(path.read_text()))
    with pytest.raises(SystemExit, match=reason):
        run("report", tmp_path)


def test_a_folder_without_runs_is_named(tmp_path):
    with pytest.raises(SystemExit, match="no finished run"):
        run("report", tmp_path)

"""The README's commands and example, as written but for a small budget and a small data set."""

import re
import shlex
import subprocess

import pytest
from PIL import Image

from fewshot_cert import SmoothedClassifier
from tests import copies
from tests.commands import ROOT, SMALL_BUDGET, run, summary

BLOCKS = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / "README.md").read_text("utf-8"), re.S | re.M)
BRIEFLY = (
    *SMALL_BUDGET,
    *("episodes=1", "ways=2", "n=20", "max_samples=20", "train_queries=1", "trainer.max_steps=2"),
    *("validation.episodes=1", "validation.n=8", "validation.max_samples=8"),
)
# These run the tests themselves, or are what `make test-install` does.
RUN_ELSEWHERE = (["pip", "install", "."], ["make", "test"])


def commands():
    lines = (line for language, text in BLOCKS if not language for line in text.splitlines())
    for words in (shlex.split(line, comments=True) for line in lines):
        if words in RUN_ELSEWHERE:
            continue
        if words[0] == "make":
            plan = ["make", "--silent", "--dry-run", "--assume-old=install", *words[1:]]
            words = shlex.split(subprocess.check_output(plan, cwd=ROOT, text=True))
        if words[0].endswith("python"):
            words = words[1:]
        yield words[0].removeprefix("fewshot-").removesuffix(".py"), words[1:]


@pytest.fixture
def reader_s_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEWSHOT_CERT_DATA", str(tmp_path / "DATA"))
    images = copies.sample("mini_imagenet", classes=2, images=6)
    copies.split_folders(tmp_path / "DATA" / "mini_imagenet", images)
    for name, colour in (("otter", "black"), ("seal", "white")):
        (tmp_path / "animals" / name).mkdir(parents=True)
        Image.new("RGB", (120, 90), colour).save(f"animals/{name}/1.jpg")
    Image.new("RGB", (90, 120), "snow").save("new.jpg")
    return tmp_path


@pytest.mark.slow
def test_the_commands_and_then_the_python_example(reader_s_folder, capsys):
    given = list(commands())
    for command, arguments in given:
        run(command, *arguments, *(BRIEFLY if command == "train" else ()))
    runs = [page.parent for page in reader_s_folder.glob("outputs/*/report.html")]
    assert len(runs) == len(given) >= 4
    assert "new.jpg: seal (radius 0." in capsys.readouterr().out
    assert summary(reader_s_folder / "outputs" / "mini")["training"]["steps"] == 2

    (example,) = (text for language, text in BLOCKS if language == "python")
    exec(example, {})
    label, radius = capsys.readouterr().out.split()
    assert (label, float(radius) > 0) == ("seal", True)
    assert set(SmoothedClassifier.load("animals.safetensors").labels) == {"otter", "seal"}

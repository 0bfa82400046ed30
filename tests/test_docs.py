"""The examples in the README and the docs, as written but for small budgets and small data."""

import re
import shlex
import shutil
import subprocess
from functools import partial

import pytest
import torch
from fastapi.testclient import TestClient
from huggingface_hub import try_to_load_from_cache
from PIL import Image

import fewshot_cert
from fewshot_cert.encoders.shipped import PINNED
from tests import copies
from tests.commands import ROOT, SMALL_BUDGET, run, summary

BRIEFLY = (
    *SMALL_BUDGET,
    *("episodes=1", "ways=2", "n=20", "max_samples=20", "train_queries=1", "trainer.max_steps=2"),
    *("validation.episodes=1", "validation.n=8", "validation.max_samples=8"),
)
# These run the tests themselves, or are what `make test-install` does.
RUN_ELSEWHERE = (["pip", "install", "."], ["make", "test"])
((MODEL, PIN),) = PINNED.items()
needs_the_backbone = pytest.mark.skipif(
    not try_to_load_from_cache(MODEL, "model.safetensors", revision=PIN.revision),
    reason="needs the backbone of `photos` in Hugging Face's cache",
)


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.S | re.M)
    return [text for kind, text in found if kind == language]


def commands(page):
    for line in "".join(blocks(page, "")).replace("\\\n", "").splitlines():
        if (words := shlex.split(line, comments=True)) in RUN_ELSEWHERE:
            continue
        if words[0] == "make":
            plan = ["make", "--silent", "--dry-run", "--assume-old=install", "ARGS=", *words[1:]]
            words = shlex.split(subprocess.check_output(plan, cwd=ROOT, text=True))
        if words[0].endswith("python"):
            words = words[1:]
        if words[0].startswith("fewshot-") or words[0].endswith(".py"):
            yield words[0].removeprefix("fewshot-").removesuffix(".py"), words[1:]


@pytest.fixture(autouse=True)
def _brief_calls(readers_folder, monkeypatch):
    brief = {"episodes": 1, "n": 20, "max_samples": 20, "logger": "csv"}
    train = partial(fewshot_cert.train, train_episodes=2, validation={"episodes": 1}, **brief)
    monkeypatch.setattr(fewshot_cert, "train", train, raising=False)


def test_own_parts_plug_in_as_the_page_says(readers_folder, monkeypatch):
    torch.manual_seed(0)
    (readers_folder / "my_parts.py").write_text("\n".join(blocks("docs/extending.md", "python")))
    monkeypatch.syspath_prepend(readers_folder)
    ((command, arguments),) = commands("docs/extending.md")
    run(command, *arguments, *BRIEFLY, "output_dir=run")  # importing them runs the examples
    assert summary(readers_folder / "run")["results"][0]["bound"] == "hoeffding"


@pytest.mark.slow
def test_training_and_evaluating_from_python(readers_folder):
    (example,) = (text for text in blocks("docs/python.md", "python") if ".train(" in text)
    exec(example, {})
    assert "2 runs" in (readers_folder / "both/report.html").read_text("utf-8")


def test_the_photo_page_walks_from_folders_to_a_service(readers_folder, monkeypatch, capsys):
    """With the small encoder under the name of `photos`, which the README's test runs."""
    shutil.copy(ROOT / "pretrained/cifar_fs.safetensors", "photos")
    for folder in ("labelled/seal", "strangers"):
        (readers_folder / folder).mkdir(parents=True)
    shutil.copy("new.jpg", "labelled/seal")
    for number in range(20):
        Image.new("RGB", (40, 30), (20, 150 + 5 * number, 20)).save(f"strangers/{number}.png")
    for command, arguments in [*commands("docs/photos.md"), *commands("docs/unknown.md")]:
        if "-m" not in arguments:
            run(command, *arguments)
    assert "right, of 1 " in capsys.readouterr().out
    for example in [*blocks("docs/unknown.md", "python"), *blocks("docs/photos.md", "python")]:
        exec(example, names := {})
    client = TestClient(names["app"])
    photo = (readers_folder / "new.jpg").read_bytes()
    assert client.post("/certify", content=photo).json()["label"] == "seal"
    assert client.post("/certify", content=b"no photo").status_code == 422
    assert client.post("/certify", content=bytes(20_000_001)).status_code == 413


@pytest.mark.slow
@needs_the_backbone
def test_the_readme(readers_folder, monkeypatch, capsys):
    monkeypatch.setenv("FEWSHOT_CERT_DATA", str(readers_folder / "DATA"))
    images = copies.sample("mini_imagenet", classes=2, images=6)
    copies.split_folders(readers_folder / "DATA" / "mini_imagenet", images)
    given = list(commands("README.md"))
    for command, arguments in given:
        run(command, *arguments, *(BRIEFLY if command == "train" else ["n=20"]))
    assert len(list(readers_folder.glob("outputs/*/report.html"))) == len(given) >= 4
    assert "first.jpg: seal (radius 0." in capsys.readouterr().out
    assert summary(readers_folder / "outputs" / "mini")["training"]["steps"] == 2

    exec(*blocks("README.md", "python"), {})
    assert capsys.readouterr().out.startswith("'seal' within ℓ2 radius 0.2")

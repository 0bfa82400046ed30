"""Checking, scoring, saving and sharing a classifier of one's own photos."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
from PIL import Image

import fewshot_cert
from fewshot_cert import SmoothedClassifier
from tests.commands import SMALL_BUDGET, run, summary, table
from tests.readers_folder import photo

evaluate = partial(fewshot_cert.evaluate, n=64, max_samples=64)
pytestmark = pytest.mark.usefixtures("readers_folder")


def plain(folder, colour, count=3):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        Image.new("RGB", (40, 30), tuple(c + number for c in colour)).save(f"{folder}/{number}.png")


def test_the_check_names_a_misfiled_photo_a_copy_and_a_sigma(capsys):
    photo("seal", 7).save("animals/otter/wrong.jpg")
    shutil.copy("animals/otter/0.jpg", "animals/otter/copy.jpg")
    plain("animals/frog", (20, 200, 20), count=1)
    found = evaluate("cifar_fs", support="animals", radius=1.0)
    check, printed = found.summary["check"], capsys.readouterr().out
    assert check["misfiled"] == [{"image": "animals/otter/wrong.jpg", "looks_like": "seal"}]
    assert ["animals/otter/0.jpg", "animals/otter/copy.jpg"] in check["near_duplicates"]
    assert (check["accuracy"]["value"], check["by_class"]["frog"]) == (7 / 8, None)
    assert check["sigma"] == 0.5
    for text in (printed, (found.folder / "report.html").read_text("utf-8")):
        assert "wrong.jpg is filed as otter, but looks like seal" in text
        assert "add more shots" in text


def test_labelled_folders_are_scored_and_the_four_outcomes_told_apart(capsys):
    Path("animals/otter").rename("animals/unknown")
    shutil.copytree("animals", "test")
    photo("seal", 7).save("test/unknown/wrong.jpg")
    plain("test/frog", (20, 200, 20))
    Path("test/seal/broken.jpg").touch()
    with pytest.raises(ValueError, match="could not be read"):
        evaluate("cifar_fs", support="animals", images="test", reject=0.8, output_dir="run")
    rows, score = table(Path("run/certificates.csv")), summary(Path("run"))["score"]
    assert {(row["label"], row["outcome"], row["prediction"]) for row in rows} == {
        ("frog", "unknown", ""),
        ("seal", "class", "seal"),
        ("seal", "error", ""),
        ("unknown", "class", "unknown"),
        ("unknown", "class", "seal"),
    }
    assert (score["accuracy"]["value"], score["false_accepts"]["value"]) == (6 / 7, 0)
    assert "7 certified, 3 none of these, 0 abstained, 1 unreadable" in capsys.readouterr().out
    assert "wrong.jpg is unknown, but got seal" in Path("run/report.html").read_text("utf-8")


def test_a_radius_that_falls_short_is_not_counted_and_a_tiny_one_is_explained(capsys):
    Image.blend(photo("otter", 1), photo("seal", 1), 0.5).save("new/between.png")
    evaluate("cifar_fs", support="animals", images="new", sigma=0.001)
    assert "less than one grey level in one pixel" in capsys.readouterr().out
    plain("animals/sea", (168, 196, 232))
    evaluate("cifar_fs", support="animals", images="new.jpg", radius=0.5, max_samples=1000, seed=0)
    assert "0 certified at radius 0.5, 1 with a smaller radius" in capsys.readouterr().out


def test_a_classifier_is_saved_extended_and_read_as_json_lines(capsys):
    evaluate("cifar_fs", support="animals", save="saved")
    plain("animals/frog", (20, 200, 20))
    evaluate("saved", support="animals", save="saved")
    assert sorted(SmoothedClassifier.load("saved").support.labels) == sorted(
        ["otter", "seal", "frog"] * 3
    )
    capsys.readouterr()
    run(
        "certify",
        "checkpoint=saved",
        "images=new.jpg",
        "images=animals/frog/0.png",
        "json=true",
        "n=64",
    )
    lines = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert [line["prediction"] for line in lines] == ["seal", "frog"]
    assert lines[0]["file_radius"] > 3 * lines[0]["radius"]
    shutil.rmtree("animals/otter")
    assert evaluate("saved", support="animals", replace_classes=True).summary["classes"] == [
        "frog",
        "seal",
    ]


def test_impostors_and_poison_from_the_command(capsys):
    plain("strangers", (20, 200, 20), count=11)
    keys = {"support": "animals", "images": "new.jpg"}
    found = evaluate(
        "cifar_fs", **keys, impostors="strangers", false_accept=0.1, radius=0.1, save="saved"
    )
    assert found.summary["calibration"]["threshold"] == SmoothedClassifier.load("saved").threshold
    assert "true members are turned away" in capsys.readouterr().out
    found = evaluate("cifar_fs", **keys, head="trimmed", poisoned=1, reject=True)
    assert (found.certificates[0]["prediction"], found.certificates[0]["poisoned"]) == ("seal", 1)
    assert "since the supports could have moved a threshold" in capsys.readouterr().out


def test_a_promise_is_told_where_it_is_made_and_only_where_it_holds(capsys):
    plain("strangers", (20, 200, 20), count=11)
    keys = {"impostors": "strangers", "false_accept": 0.1, "head": "trimmed", "save": "saved"}
    evaluate("cifar_fs", support="animals", **keys)
    assert "accepted at most 10% of the time" in capsys.readouterr().out
    found = evaluate("saved", images="new.jpg", poisoned=1, n=64)
    assert found.summary["threshold"] is found.summary["calibration"] is None


@pytest.mark.slow
def test_a_sweep_over_poison_has_a_plot_and_an_audit(checkpoint):
    audit = (
        "analysis=audit",
        "audit.searched_episodes=0",
        "audit.effort.final_steps=0",
        "episodes=1",
    )
    keys = (
        f"checkpoint={checkpoint}",
        "head=trimmed",
        "poisoned=0,1",
        "certifier=median",
        "ways=3",
    )
    run("certify", "-m", *SMALL_BUDGET, *keys, *audit, "output_dir=sweep")
    clean, poisoned = (
        summary(Path("sweep", job))["results"][0]["mean_radius"]["value"] for job in "01"
    )
    assert clean > poisoned
    assert Path("sweep/report/by_poisoned.png").exists()


def test_threads_share_one_classifier(two_threads):
    def certified(classifier, seed):
        return classifier.certify("new.jpg", n=64, seed=seed)

    shared = SmoothedClassifier.from_folder("animals", "cifar_fs")
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(partial(certified, shared), range(8)))
    assert together == [certified(shared, seed) for seed in range(8)]

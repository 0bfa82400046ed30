import json
import math
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from fewshot_cert import SmoothedClassifier
from fewshot_cert.encoders.checkpoint import write_checkpoint
from fewshot_cert.encoders.networks import Conv4
from fewshot_cert.images.reader import read_image
from fewshot_cert.protocol.cache import ResultCache
from fewshot_cert.reporting.formats import read_csv
from tests.backbones import tiny_backbone
from tests.commands import ROOT, SMALL_BUDGET, run, summary, table
from tests.own_models import Small

NAMES = ["007", "café", "=1+1", "<img src=x>"]
SMALL = ("encoder._target_=tests.own_models.Small", "encoder.channels=3")
SHARP = ("sigma=0.02", "n=100", "max_samples=200")


def picture(corner, side=32):
    """White, with one dark corner: turning it changes its class."""
    pixels = np.full((side, side, 3), 255, np.uint8)
    pixels[: side // 2, : side // 2] = 30
    return Image.fromarray(np.rot90(pixels, corner))


@pytest.fixture
def place(tmp_path, monkeypatch):
    """The working folder: support/, new/ with one image of each class, and model.safetensors."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "new").mkdir()
    for corner, name in enumerate(NAMES):
        (folder := tmp_path / "support" / name).mkdir(parents=True)
        picture(corner, 48).save(folder / "one.JPG")
        picture(corner).save(tmp_path / "new" / f"{corner}.png")
    torch.manual_seed(0)
    write_checkpoint("model.safetensors", Conv4(channels=3, image_size=16))
    torch.save(Small(3).state_dict(), "small.pt")
    return tmp_path


def certify(place, *arguments, model=(*SMALL, "encoder.weights=small.pt", "image_size=16")):
    output = place / f"run{len(list(place.glob('run*')))}"
    given = [*SHARP, *model, "images=new", f"output_dir={output}", *arguments]
    run("certify", *{argument.partition("=")[0]: argument for argument in given}.values())
    return summary(output)["certificates"]


def predictions(certificates):
    return [certificate["prediction"] for certificate in certificates]


def enrolled(encoder, **options):
    classifier = SmoothedClassifier(encoder, 0.02, **options)
    files = [f"support/{name}/one.JPG" for name in sorted(NAMES)]
    classifier.enroll(np.stack([read_image(file, size=16) for file in files]), sorted(NAMES))
    return classifier


def test_a_precision_needs_classes_that_are_enrolled_at_it(place):
    assert predictions(certify(place, "support=support", "precision=float16")) == NAMES
    assert '"precision": "float16"' in (place / "run0" / "summary.json").read_text("utf-8")
    enrolled(Conv4(channels=3, image_size=16)).save("saved")
    with pytest.raises(SystemExit, match="enrolled in float32: for another `precision`"):
        certify(place, "precision=float16", model=["checkpoint=saved"])


def test_names_come_back_as_they_were_and_stay_text(place, capsys):
    found = certify(place, "support=support")
    printed, page = capsys.readouterr().out, (place / "run0" / "report.html").read_text("utf-8")
    assert predictions(found) == NAMES
    for corner, name in enumerate(NAMES):
        assert f"{corner}.png: {name} (radius " in printed
    cells = [row["prediction"] for row in table(place / "run0" / "certificates.csv")]
    assert cells == ["007", "café", "'=1+1", "<img src=x>"]
    assert (place / "run0" / "certificates.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert "<img src=x>" not in page
    assert "&lt;img src=x&gt;" in page
    assert page.count("data:image/jpeg;base64") == 8


def test_the_grey_levels_have_the_radius_as_their_norm_and_are_rounded_down(place, capsys):
    (found,) = certify(place, "support=support", "images=new/0.png", "certifier=median")
    change = torch.full((3, 16, 16), found["grey_levels"] / 255)
    assert change.norm() == pytest.approx(found["radius"])
    words = r"radius ([\d.]+): up to ([\d.]+) grey levels of 255 on every pixel, or (\d+) on one"
    radius, every, one = map(float, re.search(words, capsys.readouterr().out).groups())
    assert 0 <= found["radius"] - radius < 1e-4
    assert 0 <= found["grey_levels"] - every < 0.01
    assert one == math.floor(255 * found["radius"] / math.sqrt(3))


def test_the_command_gives_the_library_s_certificates(place):
    (found,) = certify(place, "support=support", "images=new/1.png", "seed=3", "head=cosine")
    encoder = Small(3)
    encoder.load_state_dict(torch.load("small.pt"))
    image = read_image("new/1.png", size=16)[None]
    (expected,) = enrolled(encoder, head="cosine").certify(image, n=100, max_samples=200, seed=3)
    assert (found["prediction"], found["radius"]) == (expected.label, expected.radius)
    assert "void" in summary(place / "run0")["remarks"][0]


def test_noise_is_fresh_and_nothing_is_cached_or_uploaded(place, monkeypatch):
    monkeypatch.setenv("FEWSHOT_CERT_CACHE", str(place / "cache"))
    first, second = (
        certify(place, "support=support", "images=new/0.png", "certifier=quantile")
        for _ in range(2)
    )
    assert first[0]["radius"] != second[0]["radius"]
    assert not (place / "cache").exists()
    written = {path.name for path in (place / "run0").iterdir()}
    assert written == {"certificates.csv", "report.html", "run.json", "summary.json"}


def test_photos_are_read_as_people_save_them(place):
    (saved := place / "Mes photos (été)" / "nested").mkdir(parents=True)
    upright, exif = picture(1, 64), Image.Exif()
    exif[0x0112] = 6  # as a phone held upright writes it
    upright.transpose(Image.Transpose.ROTATE_90).save(saved / "turned.jpeg", exif=exif)
    upright.convert("CMYK").save(saved / "print.jpg")
    upright.convert("P").save(saved / "palette.gif")
    grey = np.array(upright.convert("L"))
    Image.fromarray(grey.astype(np.uint16) * 257).save(saved / "deep.png")
    clear = np.dstack([np.full((64, 64, 3), 30), 255 * (grey < 255)]).astype(np.uint8)
    Image.fromarray(clear).save(saved / "cut out.webp", lossless=True)
    for junk in ("._turned.jpeg", ".DS_Store", "Thumbs.db"):
        (saved / junk).write_bytes(b"junk")
        (place / "support" / "007" / junk).write_bytes(b"junk")
    (place / "support" / ".thumbnails").mkdir()
    assert predictions(certify(place, "support=support", f"images={saved.parent}")) == 5 * ["café"]


def test_a_bad_image_is_reported_and_costs_no_other(place, capsys):
    (place / "new" / "1.png").write_bytes((place / "new" / "1.png").read_bytes()[:60])
    (place / "support" / "007" / "phone.heic").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(SystemExit, match="2 of the images could not be read"):
        certify(place, "support=support")
    rows = read_csv(place / "run0" / "certificates.csv")
    assert predictions(rows) == ["007", "", "=1+1", "<img src=x>"]
    assert [bool(row["error"]) for row in rows] == [False, True, False, False]
    assert "1.png: unreadable" in capsys.readouterr().out
    assert "phone.heic" in (place / "run0" / "report.html").read_text("utf-8")


def test_twin_classes_give_an_abstention(place, capsys):
    picture(0, 48).save(place / "support" / "café" / "one.JPG")
    (found,) = certify(place, "support=support", "images=new/0.png")
    assert (found["prediction"], found["radius"]) == (None, 0)
    assert "0.png: abstain (radius 0" in capsys.readouterr().out


def test_an_interrupted_run_keeps_its_answers_and_goes_on_from_them(place, monkeypatch):
    original, calls = ResultCache.put, []

    def interrupted(*arguments):
        if len(calls) == 2:
            raise KeyboardInterrupt
        calls.append(None)
        return original(*arguments)

    monkeypatch.setattr(ResultCache, "put", interrupted)
    with pytest.raises(KeyboardInterrupt):
        certify(place, "support=support")
    stopped = summary(place / "run0")
    assert predictions(stopped["certificates"]) == NAMES[:2]
    assert stopped["remarks"][-1] == "Stopped after 2 of 4 images."
    with pytest.raises(SystemExit, match="whose `sigma` was"):
        certify(place, "support=support", "output_dir=run0", "sigma=0.03")

    calls.clear()
    again = (*SHARP, *SMALL, "encoder.weights=small.pt", "image_size=16", "support=support")
    for _ in range(2):
        run("certify", *again, "images=new", "output_dir=run0")
        assert len(calls) == 2
    assert predictions(table(place / "run0" / "certificates.csv"))[:2] == NAMES[:2]
    assert summary(place / "run0")["certificates"][:2] == stopped["certificates"]
    assert len(summary(place / "run0")["certificates"]) == 4
    picture(0).save(place / "new" / "later.png")
    with pytest.raises(SystemExit, match="finished run on other images"):
        run("certify", *again, "images=new", "output_dir=run0")


def test_a_saved_classifier_needs_no_support(place):
    classifier = enrolled(Small(3), bound="median")
    classifier.save("saved.safetensors")
    model = ("checkpoint=saved.safetensors", *SMALL)
    (found,) = certify(place, "images=new/2.png", "seed=1", model=model)
    image = read_image("new/2.png", size=16)[None]
    (expected,) = classifier.certify(image, n=100, max_samples=200, seed=1)
    assert (found["prediction"], found["radius"]) == ("=1+1", expected.radius)
    with pytest.raises(SystemExit, match=r"custom class, 'Small'.*encoder._target_="):
        certify(place, model=model[:1])
    with pytest.raises(SystemExit, match="don't fit the encoder"):
        certify(place, "encoder.width=3", model=model)
    with pytest.raises(SystemExit, match="enrolled with head=prototype"):
        certify(place, "head=ridge", model=model)


def test_a_saved_classifier_s_encoder_can_be_benchmarked(place):
    enrolled(Conv4(channels=3, image_size=16)).save("saved.safetensors")
    benchmark = ("dataset=glyphs", "episodes=1", "output_dir=run")
    run("certify", "checkpoint=saved.safetensors", *SMALL_BUDGET, *benchmark)
    settings = summary(place / "run")["settings"]
    assert (settings["sigma"], settings["image_size"], settings["seed"]) == (0.02, 16, 0)
    assert len(table(place / "run" / "certificates.csv")) == 10
    assert "not the classes that it has enrolled" in (place / "run/report.html").read_text("utf-8")


def test_a_pretrained_backbone_needs_no_checkpoint(place):
    tiny_backbone(place / "model", "vit")
    model = ("encoder=dinov2", "encoder.model=model", "image_size=16", "certifier=median")
    assert predictions(certify(place, "support=support", model=model)) == NAMES


def test_a_sweep_over_own_images_gives_a_folder_each(place):
    arguments = ("checkpoint=model.safetensors", "support=support", "images=new/0.png", *SHARP)
    run("certify", "-m", *arguments, "image_size=16,20", "output_dir=sweep")
    shapes = [summary(place / "sweep" / job)["image_shape"] for job in "01"]
    assert shapes == [[3, 16, 16], [3, 20, 20]]
    with pytest.raises(SystemExit, match="no accuracy to report"):
        run("report", "sweep")


def test_a_training_checkpoint_works_without_lightning_or_matplotlib(place, checkpoint):
    code = "from fewshot_cert.cli.commands import certify; import sys, json; "
    code += "certify(); print(json.dumps(list(sys.modules)))"
    arguments = (f"checkpoint={checkpoint}", "support=support", "images=new/0.png", "n=20")
    command = [sys.executable, "-c", code, *arguments, f"output_dir={place / 'run'}"]
    loaded = json.loads(subprocess.check_output(command).splitlines()[-1])
    assert not {"pytorch_lightning", "matplotlib", "torchmetrics", "transformers", "wandb"} & {
        *loaded
    }
    assert summary(place / "run")["image_shape"] == [1, 16, 16]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("support=null", "`support` is required"),
        ("support=nowhere", "there is no folder 'nowhere'"),
        ("support=new", "at least two classes"),
        ("images=nowhere", "there is no 'nowhere'"),
        ("images=", "`images`"),
        ("images=null support=null channels=3", "`channels` needs something to classify"),
        ("save=model.safetensors", "would be lost"),
        ("poisoned=1", "are for head=trimmed"),
        ("head=trimmed poisoned=1", "needs 3"),
        ("impostors=new reject=false", "can't go with"),
        ("impostors=new", "needs at least 20 different impostors"),
        ("reject=0.5 certifier=cohen", "takes neither"),
        ("images=null support=null", "or dataset=… for a benchmark"),
        ("shots=1", "`shots` has no meaning with `images`"),
        ("analysis=audit", "`audit` has no meaning with `images`"),
        ("+sigam=1", "unknown setting `sigam`"),
        ("certifier=[quantile,median]", "one `certifier`"),
        ("n=1e8 max_samples=null", "past the limit"),
        ("image_size=5000", "past the limit"),
        ("radius=9", "out of reach"),
        ("radius=0.01 tolerance=9", "with the `tolerance`, is out of reach"),
        ("tolerance=0.01", "give one too"),
        ("channels=1", "channels"),
        ("encoder=resnet12", "brings its own encoder"),
        ("checkpoint=null encoder=conv4", "conv4 is untrained"),
        ("checkpoint=small.pt", "for bare weights"),
        ("trainer.accelerator=abacus", "no abacus device"),
    ],
)
def test_a_bad_setting_is_refused_and_leaves_nothing(place, arguments, reason):
    with pytest.raises(SystemExit) as failure:
        certify(
            place, "support=support", *arguments.split(), model=["checkpoint=model.safetensors"]
        )
    assert reason in failure.value.code
    assert not (place / "run0").exists()


@pytest.mark.parametrize(
    ("encoding", "reason"), [("utf-8-sig", "byte order mark"), ("utf-16", "save it as UTF-8")]
)
def test_settings_may_come_from_a_user_s_own_file_if_it_is_plain_utf_8(place, encoding, reason):
    (file := place / "experiment" / "mine.yaml").parent.mkdir()
    text, arguments = (
        "# @package _global_\r\nsupport: support\r\n",
        ("--config-dir=.", "experiment=mine"),
    )
    file.write_text(text, encoding)
    with pytest.raises(SystemExit, match=reason):
        run("certify", *arguments, "checkpoint=model.safetensors", "images=new")
    file.write_text(text, "utf-8")
    run(
        "certify",
        *arguments,
        *SHARP,
        "checkpoint=model.safetensors",
        "images=new",
        "output_dir=run",
    )
    assert summary(place / "run")["classes"] == sorted(NAMES)


@pytest.mark.parametrize("command", ["train", "certify"])
def test_help_fits_on_a_screen_and_is_about_this_product(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        run(command, "--help")
    printed = capsys.readouterr().out
    assert len(printed.splitlines()) <= 32
    assert f"fewshot-{command} " in printed
    assert "hydra" not in printed.lower()


@pytest.mark.parametrize("command", ["train", "certify"])
def test_help_does_not_wait_for_pytorch(command):
    words = [sys.executable, "-X", "importtime", ROOT / f"{command}.py", "--help"]
    imports = subprocess.run(words, capture_output=True, text=True, check=True).stderr.split()
    assert "hydra" in imports
    assert "torch" not in imports


@pytest.mark.parametrize(
    "name",
    ["2027_01_04", "1.10", "1e3", "007", "Zoë's pics [new]", "run (2)", "a,b", "σ=1", "true"],
)
def test_a_path_is_taken_as_it_is_typed(place, name):
    (place / "new").rename(place / f"{name} in")
    given = ("checkpoint=model.safetensors", "support=support", f"images={name} in/0.png")
    run("certify", *given, *SHARP, f"output_dir={name}")
    assert len(table(place / name / "certificates.csv")) == 1


@pytest.mark.parametrize(
    "given",
    ["images=new/0.png images=new/1.png", "images=[new/0.png,new/1.png]", "images=new/[01].*"],
)
def test_several_images_are_all_certified(place, given):
    model = ("checkpoint=model.safetensors", "support=support")
    run("certify", *model, *given.split(), *SHARP, "output_dir=run")
    assert [row["image"] for row in table(place / "run/certificates.csv")] == [
        "new/0.png",
        "new/1.png",
    ]
    with pytest.raises(SystemExit, match="`support` is given twice"):
        run("certify", *model, "support=new", *given.split())


def test_what_is_no_class_never_becomes_one(place, monkeypatch):
    (place / "new").rename(place / "support" / "new")
    with pytest.raises(SystemExit, match="holds the images to label"):
        certify(place, "support=support", "images=support/new")
    (place / "support" / "new").rename(place / "new")

    monkeypatch.chdir(place / "support")
    given = ("checkpoint=../model.safetensors", "support=.", "images=../new/0.png", *SHARP)
    for name in ("first", "second"):
        run("certify", *given, f"output_dir=outputs/{name}")
        assert summary(place / "support/outputs" / name)["classes"] == sorted(NAMES)
        picture(0).save(f"outputs/{name}/chart.png")

    (place / "support" / "on another disk").symlink_to(place / "unplugged")
    with pytest.raises(SystemExit, match=r"is a link to .*unplugged.*missing"):
        run("certify", *given, "output_dir=../run")

    (place / "data").mkdir()
    (place / "support").rename(place / "data" / "train")
    (place / "new").rename(place / "data" / "test")
    (place / "data" / "train" / "on another disk").unlink()
    with pytest.raises(ValueError, match="divided into splits"):
        SmoothedClassifier.from_folder(place / "data", place / "model.safetensors")


def test_one_image_in_two_places_draws_a_remark(place, caplog):
    picture(0, 48).save(place / "support" / "café" / "misfiled.JPG")
    certify(place, "support=support", "images=support/=1+1/one.JPG")
    in_classes, in_both = summary(place / "run0")["remarks"]
    assert re.search("two classes: .*007/one.JPG.*misfiled.JPG", in_classes)
    assert "both `support` and `images`" in in_both
    SmoothedClassifier.from_folder("support", "model.safetensors")
    assert in_classes in caplog.text


def test_a_saved_classifier_takes_another_sigma(place):
    enrolled(Conv4(channels=3, image_size=16)).save("saved")
    assert certify(place, "sigma=0.5", model=["checkpoint=saved"])[0]["sigma"] == 0.5


def test_nothing_of_the_users_is_overwritten_or_deleted(place):
    (place / "mine" / ".progress").mkdir(parents=True)
    with pytest.raises(SystemExit, match=r"already holds files, such as '\.progress'"):
        certify(place, "support=support", "output_dir=mine")
    assert [path.name for path in (place / "mine").iterdir()] == [".progress"]


def test_a_second_run_cannot_enter_a_folder_that_is_being_written(place, monkeypatch):
    def intruding(*_, **__):
        monkeypatch.setattr(ResultCache, "put", original)
        given = ("checkpoint=model.safetensors", "support=support", "images=new", "output_dir=run0")
        second = subprocess.run([sys.executable, ROOT / "certify.py", *given], capture_output=True)
        assert b"another run is writing" in second.stderr
        return original(*_, **__)

    original = ResultCache.put
    monkeypatch.setattr(ResultCache, "put", intruding)
    assert len(certify(place, "support=support")) == 4


def test_names_survive_an_ascii_locale(place):
    environment = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    given = ("checkpoint=model.safetensors", "support=support", "images=support/café/one.JPG")
    command = [sys.executable, ROOT / "certify.py", *given, *SHARP, "output_dir=run"]
    subprocess.run(command, env=os.environ | environment, check=True)
    assert summary(place / "run")["classes"] == sorted(NAMES)
    assert table(place / "run/certificates.csv")[0]["image"] == "support/café/one.JPG"


def test_an_import_error_in_the_users_module_is_shown(place, monkeypatch):
    (place / "needy.py").write_text("import not_installed")
    monkeypatch.syspath_prepend(place)
    with pytest.raises(SystemExit, match=r"No module named 'not_installed'\)$"):
        certify(place, "support=support", model=["encoder._target_=needy.Net", "image_size=16"])

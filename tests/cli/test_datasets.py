import os
import shutil
from pathlib import Path

import pytest

from tests import copies
from tests.commands import ROOT, SHORT_TRAINING, SMALL_BUDGET, run, summary, table

ARCHIVES = Path(os.environ.get("FEWSHOT_CERT_TEST_ARCHIVES", ROOT.parent / "shared" / "data"))
TINY = (*SMALL_BUDGET, *SHORT_TRAINING, "image_size=16", "ways=2", "shots=1")


def test_a_folder_of_photos_is_trained_on_and_its_split_recorded(tmp_path):
    items = [(s, f"={label} é", pixels) for s, label, pixels in copies.sample("cifar_fs")]
    copies.class_folders(tmp_path / "my photos", items)
    data = ("dataset=folder", f"data_root={tmp_path / 'my photos'}")
    run("train", *TINY, *data, f"output_dir={tmp_path / 'a'}")
    run("certify", *SMALL_BUDGET, f"checkpoint={tmp_path}/a/best.ckpt", f"output_dir={tmp_path}/b")
    rows, classes = (
        table(tmp_path / "a/certificates.csv"),
        summary(tmp_path / "a")["dataset"]["classes"],
    )
    assert {classes[row["label"].removeprefix("'")] for row in rows} == {"test"}
    assert all(Path(row["image"]).is_file() for row in rows)
    assert table(tmp_path / "b" / "certificates.csv") == rows


def test_a_split_that_tests_on_training_classes_is_refused(tmp_path):
    copies.cub(tmp_path / "cub", copies.sample("cub"))
    run("train", *TINY, "dataset=cub", f"data_root={tmp_path}", f"output_dir={tmp_path / 'a'}")
    other_split = ("dataset=cub", "dataset.split=paper", f"output_dir={tmp_path / 'b'}")
    with pytest.raises(SystemExit, match=r"was a (train|val) class of this checkpoint"):
        run("certify", f"checkpoint={tmp_path}/a/best.ckpt", *other_split)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "classes"),
    [
        ("mini_imagenet", [64, 16, 20]),
        ("cifar_fs", [64, 16, 20]),
        ("cub", [25, 13, 12]),
        ("omniglot", [4112, 688, 1692]),
    ],
)
def test_real_images_go_from_files_to_certificates(tmp_path, name, classes, capsys):
    if not (ARCHIVES / f"{name}.tar.gz").is_file():
        pytest.skip("needs the real images")
    shutil.unpack_archive(ARCHIVES / f"{name}.tar.gz", tmp_path / "data", filter="data")
    data, output = (f"dataset={name}", f"data_root={tmp_path / 'data'}"), tmp_path / "run"
    run("train", *SMALL_BUDGET, *SHORT_TRAINING, *data, f"output_dir={output}")
    shutil.rmtree(tmp_path / "data")

    found, rows = summary(output)["dataset"], table(output / "certificates.csv")
    assert [split["classes"] for split in found["splits"].values()] == classes
    title = name if name == "omniglot" else f"{name} (subset)"
    assert found["title"] == rows[0]["dataset"] == title
    assert f"{title}\nTest classes" in capsys.readouterr().out
    assert any(row["prediction"] for row in rows)


def test_renamed_training_classes_are_still_known_by_their_images(tmp_path):
    copies.class_folders(photos := tmp_path / "photos", copies.sample("cifar_fs"))
    run("train", *TINY, "dataset=folder", f"dataset.path={photos}", f"output_dir={tmp_path / 'a'}")
    trained = summary(tmp_path / "a")["dataset"]["classes"]
    for label in trained:
        (photos / label).rename(photos / f"new {label}")
    photos = photos.rename(tmp_path / "moved")
    given = (f"checkpoint={tmp_path}/a/best.ckpt", f"dataset.path={photos}", "image_size=20")
    run("certify", *SMALL_BUDGET, *given, "dataset.download=false", f"output_dir={tmp_path / 'b'}")
    found = summary(tmp_path / "b")["dataset"]["classes"]
    assert found == {f"new {label}": split for label, split in trained.items()}


def test_an_image_in_two_splits_draws_a_remark_and_a_lost_class_an_error(tmp_path):
    items = copies.sample("cifar_fs")
    train, test = (next(item for item in items if item[0] == split) for split in ("train", "test"))
    copies.split_folders(tmp_path / "photos", [*items, (*test[:2], train[2])])
    data = (*TINY, "dataset=folder", f"dataset.path={tmp_path / 'photos'}")
    run("train", *data, f"output_dir={tmp_path / 'a'}")
    assert "The same image is in two splits" in (tmp_path / "a/report.html").read_text("utf-8")
    assert all(path.read_bytes()[:3] == b"\xef\xbb\xbf" for path in tmp_path.glob("a/**/*.csv"))
    (tmp_path / "photos/test/linked").symlink_to(tmp_path / "nowhere")
    with pytest.raises(SystemExit, match="which is missing"):
        run("train", *data, f"output_dir={tmp_path / 'b'}")

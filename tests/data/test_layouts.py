import os
import pickle
import shutil
import tarfile
import zipfile
from functools import partial

import numpy as np
import pytest
import torch

from fewshot_cert.data.benchmarks import BENCHMARKS
from fewshot_cert.data.discovery import unpacked_folder
from fewshot_cert.data.layouts.safe_pickle import load_pickle
from tests import copies
from tests.copies import episodes_of, opened, sample, write

MINI, CIFAR = "mini_imagenet", "cifar_fs"


@pytest.mark.parametrize(
    ("name", "place", "writer"),
    [
        (MINI, MINI, copies.tables),
        (MINI, MINI, copies.split_folders),
        (MINI, MINI, copies.ren),
        (MINI, MINI, partial(copies.ren, protocol=5, key=str.encode, val="val")),
        (MINI, ".", partial(copies.ren, protocol=0)),
        (MINI, MINI, copies.metaoptnet_mini),
        (MINI, MINI, partial(copies.metaoptnet_mini, named=False)),
        (CIFAR, CIFAR, copies.bertinetto),
        (CIFAR, CIFAR, copies.metaoptnet_cifar),
        (CIFAR, CIFAR, copies.cifar_binary),
        (CIFAR, ".", copies.cifar_python),
        (CIFAR, f"{CIFAR}/cifar100", copies.cifar_parquet),
        (CIFAR, CIFAR, copies.packed(copies.cifar_binary, "gztar")),
        (CIFAR, "cifarfs/processed", copies.split_folders),
        (CIFAR, f"{CIFAR}/cifarfs/processed", copies.split_folders),
        ("cub", "cub", copies.cub),
        ("cub", "cubirds200", copies.cub),
        ("cub", ".", copies.packed(copies.cub, "tar")),
        ("omniglot", "omniglot-py", copies.omniglot),
        ("omniglot", "omniglot", copies.packed(copies.omniglot, "zip")),
    ],
)
def test_every_layout_gives_the_same_episodes(tmp_path, name, place, writer):
    items = sample(name)
    copies.class_folders(tmp_path / "plain" / name, items[::-1])
    writer(tmp_path / "copy" / place, items)
    plain, copy = opened(name, tmp_path / "plain"), opened(name, tmp_path / "copy")
    assert episodes_of(copy) == episodes_of(plain)
    assert "subset" in copy.title
    assert copy.assignment == plain.assignment or "split as in this copy" in copy.title


def test_pixels_come_back_exactly_with_their_class(tmp_path):
    items = sample(CIFAR)
    copies.cifar_binary(tmp_path / CIFAR, items)
    splits = opened(CIFAR, tmp_path).splits
    for split, label, pixels in items:
        stored = splits[split].pixels(splits[split].classes[label]).permute(0, 2, 3, 1).numpy()
        assert any(np.array_equal(image, pixels) for image in stored)


@pytest.mark.parametrize(
    ("name", "choice", "sizes"),
    [
        (MINI, "ravi", [64, 16, 20]),
        (CIFAR, "bertinetto", [64, 16, 20]),
        ("cub", "chen", [100, 50, 50]),
        ("cub", "paper", [80, 20, 100]),
        ("omniglot", "vinyals", [1028, 172, 423]),
    ],
)
def test_the_shipped_splits_have_their_published_sizes(name, choice, sizes):
    splits = list(BENCHMARKS[name].classes(choice).values())
    assert [splits.count(split) for split in ("train", "val", "test")] == sizes


def test_the_papers_cub_split_tests_on_the_last_hundred_species_only():
    classes = BENCHMARKS["cub"].classes("paper")
    assert all((int(name[:3]) > 100) == (split == "test") for name, split in classes.items())


def test_cifars_numbers_follow_the_alphabet():
    assert [copies.cifar_number(name) for name in ("apple", "crab", "worm")] == [0, 26, 99]


def test_each_quarter_turn_of_a_character_is_a_class_of_the_same_split(tmp_path):
    copies.omniglot(tmp_path / "omniglot", sample("omniglot"))
    split = opened("omniglot", tmp_path).splits["test"]
    label = next(iter(split.classes))
    upright, turned = split.classes[label], split.classes[f"{label}/turned270"]
    assert len(split.classes) == 12
    assert torch.equal(split.pixels(turned), split.pixels(upright).rot90(3, (2, 3)))
    assert split.image_name(turned[0]) == split.image_name(upright[0])


def test_the_shipped_split_overrides_the_copys(tmp_path):
    items = sample("cub")
    copies.split_folders(tmp_path / "cub", [("train", label, pixels) for _, label, pixels in items])
    assert opened("cub", tmp_path).assignment == {label: split for split, label, _ in items}


@pytest.mark.parametrize(
    "writer", [copies.tables, copies.split_folders, copies.ren, copies.bertinetto]
)
def test_a_class_in_two_splits_is_an_error(tmp_path, writer):
    items = sample(MINI)
    _, label, pixels = next(item for item in items if item[0] == "train")
    writer(tmp_path / MINI, [*items, ("test", label, pixels)])
    with pytest.raises(ValueError, match=f"class '{label}' is in both"):
        opened(MINI, tmp_path)


def test_full_tables_with_part_of_the_images_work_and_say_so(tmp_path, caplog):
    copies.tables(tmp_path / MINI, sample(MINI))
    (tmp_path / MINI / "images" / "7.png").unlink()
    assert sum(split.size for split in opened(MINI, tmp_path).splits.values()) == 35
    assert "'7.png'" in caplog.text


@pytest.mark.parametrize(
    ("name", "writer"),
    [
        (MINI, copies.ren),
        (CIFAR, copies.cifar_binary),
        (CIFAR, copies.cifar_parquet),
        ("cub", copies.packed(copies.cub, "gztar")),
        ("omniglot", copies.packed(copies.omniglot, "zip")),
    ],
)
def test_a_truncated_file_is_named(tmp_path, name, writer):
    writer(tmp_path / name, sample(name))
    victim = next(path for path in tmp_path.rglob("*") if path.is_file())
    victim.write_bytes(victim.read_bytes()[:2000])
    with pytest.raises(ValueError, match=victim.name):
        opened(name, tmp_path)


def test_an_array_as_python_2_pickled_it_is_read(tmp_path):
    write(
        tmp_path / "old.pkl",
        b"\x80\x02cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x02\x85cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xff"
        b"J\xff\xff\xff\xffK\x00tb\x89U\x02\xff\x80tb.",
    )
    assert load_pickle(tmp_path / "old.pkl").tolist() == [255, 128]


def test_a_pickle_runs_no_code_and_holds_no_objects(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for content, reason in ((Trap(), "could run code"), (np.array([None]), "type object")):
        write(tmp_path / MINI / "mini-imagenet-cache-test.pkl", pickle.dumps({"x": content}))
        with pytest.raises(ValueError, match=reason):
            opened(MINI, tmp_path)
    assert not (tmp_path / "ran").exists()


def test_archives_cannot_write_outside_their_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FEWSHOT_CERT_CACHE", str(tmp_path / "cache"))
    escape = "../../../../escaped"
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(escape, "x")
    assert (unpacked_folder([tmp_path / "a.zip"]) / "escaped").exists()

    link = tarfile.TarInfo("link")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    for member in (tarfile.TarInfo(escape), link):
        with tarfile.open(tmp_path / "a.tar", "w") as archive:
            archive.addfile(member)
        with pytest.raises(ValueError, match="can't unpack"):
            unpacked_folder([tmp_path / "a.tar"])
    assert not (tmp_path / "escaped").exists()


def test_data_root_may_be_the_data_sets_own_folder_or_hold_its_archive(tmp_path):
    copies.tables(tmp_path / MINI, sample(MINI))
    expected = episodes_of(opened(MINI, tmp_path / MINI))
    shutil.make_archive(tmp_path / "packed" / MINI, "gztar", tmp_path, MINI)
    assert episodes_of(opened(MINI, tmp_path / "packed")) == expected

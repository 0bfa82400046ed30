import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import numpy as np
import pytest
import torch
from PIL import Image

from fewshot_cert.data.catalogue import folder_source
from fewshot_cert.data.source import Picture, Source
from fewshot_cert.data.splits import Split
from fewshot_cert.data.store import open_store
from tests.copies import class_folders, png, sample, write


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.setenv("FEWSHOT_CERT_CACHE", str(tmp_path / "cache"))
    class_folders(tmp_path / "photos", sample("cifar_fs"))
    return tmp_path / "photos"


def store_of(photos, size=32):
    return open_store(folder_source(photos), image_size=size, channels=3)


def test_a_store_that_fits_on_a_device_gives_the_same_images_from_there(photos):
    store, device = store_of(photos), torch.device("cpu")
    assert store.held_on(device, free_bytes=2 * store.pixels.nbytes) is None
    held = store.held_on(device, free_bytes=4 * store.pixels.nbytes)
    ids = np.arange(4 * len(store.names))[::-1].reshape(4, -1)  # with every rotation
    expected = Split("train", store, {}).pixels(ids)
    assert torch.equal(Split("train", replace(store, pixels=None), {}, held).pixels(ids), expected)


def test_a_second_opening_decodes_nothing_and_the_data_folder_is_never_written(photos):
    before = {path: path.stat().st_mtime_ns for path in [photos, *photos.rglob("*")]}
    first = store_of(photos)
    unreadable = replace(folder_source(photos), pictures=pytest.fail)
    second = open_store(unreadable, image_size=32, channels=3)
    assert isinstance(second.pixels, np.memmap)
    assert np.array_equal(first.pixels, second.pixels)
    assert {path: path.stat().st_mtime_ns for path in [photos, *photos.rglob("*")]} == before


def test_it_is_rebuilt_when_the_source_or_the_size_changes(photos):
    old = store_of(photos)
    write(photos / old.names[0], png(np.zeros((32, 32, 3), np.uint8)))
    assert old.pixels[0].any()
    assert not store_of(photos).pixels[0].any()
    assert old.pixels[0].any()  # a running job keeps its data
    (photos / old.names[1]).unlink()
    assert store_of(photos).pixels.shape == (35, 3, 32, 32)
    assert store_of(photos, 20).pixels.shape == (35, 3, 20, 20)
    assert len(list(photos.parent.glob("cache/stores/*.store"))) == 2


@pytest.mark.parametrize("part", [slice(0), slice(5000), slice(-1), slice(100, None)])
def test_a_damaged_store_is_rebuilt(photos, part):
    expected = np.array(store_of(photos).pixels)
    (path,) = photos.parent.glob("cache/stores/*.store")
    path.write_bytes(path.read_bytes()[part])
    assert np.array_equal(store_of(photos).pixels, expected)


def test_a_failed_build_leaves_nothing(photos):
    write(photos / "worm" / "broken.jpg", b"\xff\xd8")
    with pytest.raises(ValueError, match=r"broken\.jpg"):
        store_of(photos)
    assert [p for p in photos.parent.glob("cache/stores/*") if p.suffix != ".lock"] == []


def open_slowly(log):
    def pictures():
        with log.open("a") as file:
            file.write("built\n")
        for value in range(5):
            time.sleep(0.05)
            yield Picture("a", str(value), Image.new("L", (4, 4), value))

    return int(open_store(Source("slow", "1", pictures), image_size=4, channels=1).pixels.sum())


def test_jobs_that_start_at_once_build_it_once(photos):
    with ProcessPoolExecutor(4, get_context("fork")) as pool:
        assert list(pool.map(open_slowly, 4 * [photos / "log"])) == 4 * [160]
    assert (photos / "log").read_text() == "built\n"

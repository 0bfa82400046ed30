"""Writing and locking files, on the file systems that people have."""

import errno
import fcntl
import os
import stat
import subprocess
import sys
import threading

import pytest
import torch

from fewshot_cert import InputError, SmoothedClassifier
from fewshot_cert.defaults import cache_folder
from fewshot_cert.locks import locked
from fewshot_cert.protocol.cache import ResultCache
from fewshot_cert.smoothing import support
from fewshot_cert.smoothing.heads import ridge
from tests.toys import centred, corners, enrolled


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("permissions", [0o600, 0o664])
def test_saving_keeps_a_link_and_the_permissions(tmp_path, permissions):
    (real := tmp_path / ("n" * 250)).touch()
    real.chmod(permissions)
    (link := tmp_path / "latest").symlink_to(real.name)
    enrolled().save(link)
    assert link.is_symlink()
    assert mode(real) == permissions
    assert SmoothedClassifier.load(real, centred()).labels == ("a", "b", "c")


def test_only_an_ordinary_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="not an ordinary file"):
        enrolled().save(tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


def test_the_image_cache_is_private(glyphs):
    stores = cache_folder() / "stores"
    assert mode(stores) == 0o700
    assert {mode(path) for path in stores.glob("*.store")} == {0o600}


@pytest.mark.filterwarnings("ignore:flock not supported")
@pytest.mark.parametrize("code", [None, errno.ENOSYS, errno.ENOLCK])
def test_a_lock_excludes_others_and_ends_with_its_process(tmp_path, monkeypatch, code):
    breaking = f"def flock(*_):\n    raise OSError({code}, 'no locks here')\nfcntl.flock = flock\n"
    holder = f"import fcntl, os, pathlib, fewshot_cert.locks as l\n{breaking * bool(code)}"
    holder += "with l.locked(pathlib.Path('lock')): os._exit(0)"
    subprocess.run([sys.executable, "-c", holder], cwd=tmp_path, check=True)
    if code:
        monkeypatch.setattr(fcntl, "flock", fcntl.flock)
        exec(breaking, {"fcntl": fcntl})
    with (
        locked(tmp_path / "lock", wait=False) as first,
        locked(tmp_path / "lock", wait=False) as second,
    ):
        assert (first, second) == (True, False)
    with locked(tmp_path / "lock", wait=False) as third:
        assert third


def test_a_kept_result_with_a_wrong_digit_is_not_used(tmp_path):
    ResultCache(tmp_path).put("key", {"radius": 0.125})
    assert ResultCache(tmp_path).get("key") == {"radius": 0.125}
    (tmp_path / "key").write_text((tmp_path / "key").read_text().replace("0.125", "0.925"))
    assert ResultCache(tmp_path).get("key") is None


def test_enrolling_while_another_thread_fits_the_head_loses_nothing(tmp_path, monkeypatch):
    classifier, fitting, make = enrolled(), threading.Event(), support.LinearHead
    enrolling = threading.Thread(
        target=lambda: fitting.wait() and classifier.enroll(corners(4)[3:], ["d"])
    )

    def slow(*arguments):
        fitting.set()
        enrolling.join(0.2)
        return make(*arguments)

    monkeypatch.setattr(support, "LinearHead", slow)
    enrolling.start()
    classifier.predict(corners(1))
    enrolling.join()
    classifier.save(tmp_path / "saved")
    assert SmoothedClassifier.load(tmp_path / "saved", centred()).predict(corners(4)[3:]) == ["d"]


def test_ridge_takes_a_hundred_thousand_classes():
    embeddings = torch.randn(100_000, 8, dtype=torch.float64)
    assert ridge(embeddings, torch.arange(100_000))[0].shape == (100_000, 8)

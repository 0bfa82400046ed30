import os
import socket

import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["FEWSHOT_CERT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("FEWSHOT_CERT_DATA", None)
    os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", GLOO_SOCKET_IFNAME="lo")
    for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
        os.environ[name] = str(tmp_path_factory.mktemp("wandb"))


@pytest.fixture(scope="session")
def glyphs():
    from fewshot_cert.data.catalogue import open_dataset
    from fewshot_cert.data.store import default_data_root

    return open_dataset("glyphs", data_root=default_data_root(), image_size=16, channels=1)


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    """No test may reach another machine: to them, every other name is unknown."""
    resolve = socket.getaddrinfo

    def resolve_loopback(host, *args, **kwargs):
        if host != "127.0.0.1":
            raise socket.gaierror(socket.EAI_NONAME, "tests are offline")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory, _private_cache):
    """A briefly trained encoder of 16×16 glyphs."""
    from tests.commands import SHORT_TRAINING, SMALL_BUDGET, run

    folder = tmp_path_factory.mktemp("checkpoint")
    run("train", *SMALL_BUDGET, *SHORT_TRAINING, "image_size=16", f"output_dir={folder}")
    return folder / "best.ckpt"


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def streams(monkeypatch):
    """A list that grows by one whenever an image's noise is drawn afresh."""
    from fewshot_cert.smoothing.sampler import Sampler

    drawn, noisy = [], Sampler.noisy
    monkeypatch.setattr(Sampler, "noisy", lambda *a, **k: drawn.append(a) or noisy(*a, **k))
    return drawn


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    """The working folder of someone who follows the docs: animals/, new/ and new.jpg."""
    from tests.readers_folder import write_photos

    monkeypatch.chdir(tmp_path)
    write_photos()
    return tmp_path

import os
import socket

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["FEWSHOT_CERT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("FEWSHOT_CERT_DATA", None)


@pytest.fixture(scope="session")
def glyphs():
    from fewshot_cert.data.catalogue import open_dataset
    from fewshot_cert.data.locations import default_data_root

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

import hashlib
import socket
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fewshot_cert.data.benchmarks import BENCHMARKS
from fewshot_cert.data.download import RemoteFile
from tests import copies
from tests.copies import episodes_of, opened, sample

# What each mirror really serves.
PUBLISHED = {
    "mini_imagenet": [copies.ren],
    "cifar_fs": [copies.packed(copies.cifar_binary, "gztar"), copies.cifar_parquet],
    "cub": 2 * [copies.packed(copies.cub, "gztar", lambda name: name.replace(".tar.gz", ".tgz"))],
    "omniglot": [copies.packed(copies.omniglot, "zip")],
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        body = (self.server.folder / self.path[1:]).read_bytes()
        fault = self.server.fault if self.server.faulty in self.path else None
        body = {"web page": b"<html>Sign in</html>", "short": body[:-9]}.get(fault, body)
        is_refused = self.headers["User-Agent"].startswith("python-requests")  # as by Zenodo
        self.send_response(403 if is_refused else 404 if fault == "missing" else 200)
        self.send_header("Content-Length", str(len(body) + (fault == "dropped")))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.requests, server.fault, server.faulty = tmp_path / "www", [], None, ""
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def publish(server, monkeypatch):
    """Serves a benchmark's files under their real names, and points the benchmark at them."""

    def publish(name, first_port=server.server_port):
        mirrors = []
        for number, files in enumerate(BENCHMARKS[name].mirrors):
            PUBLISHED[name][number](server.folder / str(number), sample(name))
            base = f"http://127.0.0.1:{server.server_port if number else first_port}/{number}"
            mirrors.append([])
            for file in files:
                algorithm = file.checksum.split(":")[0]
                content = (server.folder / str(number) / file.name).read_bytes()
                checksum = f"{algorithm}:{hashlib.new(algorithm, content).hexdigest()}"
                mirrors[-1].append(RemoteFile(f"{base}/{file.name}", checksum))
        monkeypatch.setitem(BENCHMARKS, name, replace(BENCHMARKS[name], mirrors=mirrors))

    return publish


def fetched(name, tmp_path):
    return episodes_of(opened(name, tmp_path / "data", may_download=True))


def expected(name, tmp_path):
    copies.class_folders(tmp_path / "plain" / name, sample(name))
    return episodes_of(opened(name, tmp_path / "plain"))


@pytest.mark.parametrize("name", BENCHMARKS)
def test_missing_data_is_fetched_once_with_a_progress_bar(name, tmp_path, server, publish, capsys):
    publish(name)
    assert fetched(name, tmp_path) == fetched(name, tmp_path) == expected(name, tmp_path)
    assert len(server.requests) == len(BENCHMARKS[name].mirrors[0])
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["cub", "cifar_fs"])
def test_a_dead_first_mirror_is_passed_over(name, tmp_path, publish):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        publish(name, first_port=not_listening.getsockname()[1])
        assert fetched(name, tmp_path) == expected(name, tmp_path)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("short", "checksum"),
        ("web page", "checksum"),
        ("dropped", "connection"),
        ("missing", "404"),
    ],
)
def test_a_bad_file_is_never_used_and_a_retry_fetches_only_it(
    fault, reason, tmp_path, server, publish
):
    name = "mini_imagenet"
    publish(name)
    server.fault, server.faulty = fault, "cache-test"
    with pytest.raises(ValueError, match=reason):
        fetched(name, tmp_path)
    server.fault = None
    assert fetched(name, tmp_path) == expected(name, tmp_path)
    assert len(server.requests) == 4


@pytest.mark.parametrize("may_download", [True, False])
def test_offline_it_says_which_file_to_put_where(tmp_path, may_download):
    with pytest.raises(ValueError, match=r"put \S+/CUB_200_2011\.tgz in") as refusal:
        opened("cub", tmp_path, may_download=may_download)
    assert f"in '{tmp_path / 'cub'}'" in str(refusal.value)
    PUBLISHED["cub"][0](tmp_path / "scratch", sample("cub"))
    (tmp_path / "cub").mkdir(exist_ok=True)
    (tmp_path / "scratch" / "CUB_200_2011.tgz").rename(tmp_path / "cub" / "CUB_200_2011.tgz")
    assert episodes_of(opened("cub", tmp_path)) == expected("cub", tmp_path)

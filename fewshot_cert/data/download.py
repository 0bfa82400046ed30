"""Fetching a benchmark's files, with checksums and mirrors."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fewshot_cert import __version__
from fewshot_cert.errors import InputError
from fewshot_cert.locks import locked

_TIMEOUTS = (3, 20)  # seconds to connect, and between bytes
_HEADERS = {"User-Agent": f"fewshot_cert/{__version__}"}  # Zenodo refuses that of `requests`


@dataclass(frozen=True)
class RemoteFile:
    url: str
    checksum: str  # algorithm:digest

    @property
    def name(self) -> str:
        return self.url.rsplit("/", 1)[1]


Mirror = tuple[RemoteFile, ...]  # all the files of one copy


def download(name: str, mirrors: Sequence[Mirror], folder: Path) -> None:
    """Put the files of the first mirror that works into `folder`/downloaded, all or none."""
    failures = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder / ".download.lock"):
            if (folder / "downloaded").is_dir() and any((folder / "downloaded").iterdir()):
                return  # another job has done it
            for number, mirror in enumerate(mirrors):
                unfinished = folder / f".unfinished-{number}"  # a later try keeps its whole files
                if failure := _fetch(mirror, unfinished):
                    failures.append(failure)
                else:
                    unfinished.replace(folder / "downloaded")
                    return
    except OSError as error:
        failures.append(str(error))
    raise InputError(
        f"can't download {name} ({'; '.join(failures)}): {what_to_fetch(mirrors, folder)}"
    )


def what_to_fetch(mirrors: Sequence[Mirror], folder: Path) -> str:
    addresses = " and ".join(file.url for file in mirrors[0])
    return f"put {addresses} in '{folder}', or set `data_root` to a folder with {folder.name}/"


def _fetch(mirror: Mirror, folder: Path) -> str | None:
    """What went wrong, if anything did."""
    import pooch  # with requests, too slow an import for every start
    from requests import HTTPError, RequestException

    pooch.get_logger().setLevel(logging.WARNING)
    downloader = pooch.HTTPDownloader(
        progressbar=True, chunk_size=2**18, timeout=_TIMEOUTS, headers=_HEADERS
    )
    for file in mirror:
        try:
            pooch.retrieve(file.url, file.checksum, file.name, folder, downloader=downloader)
        except HTTPError as error:
            return str(error)
        except RequestException as error:
            return f"{file.url}: the connection failed, {type(error).__name__}"
        except ValueError:
            return f"{file.url}: wrong checksum, so it was cut short or is some other file"
    return None

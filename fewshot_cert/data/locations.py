"""Where data and caches live unless the user says."""

import os
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return Path(os.environ.get("FEWSHOT_CERT_CACHE") or user_cache_path("fewshot_cert"))


def private_cache(name: str) -> Path:
    """A folder in the cache that only this user can enter, since it holds their images."""
    folder = cache_folder() / name
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if folder.stat().st_mode & 0o077:
        with suppress(PermissionError):  # another user's, who has chosen to share it
            folder.chmod(0o700)
    return folder


def default_data_root() -> Path:
    return Path(os.environ.get("FEWSHOT_CERT_DATA") or cache_folder() / "data")

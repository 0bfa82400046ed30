"""The defaults of all settings, each written once in `conf/`; and where files are by default."""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from platformdirs import user_cache_path


def packaged(name: str) -> Path:
    """A folder that is inside the package once it is installed, and beside it in a clone."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name


@cache
def configured(name: str) -> Mapping[str, Any]:
    """The values in a file of `conf/`."""
    return dict(yaml.safe_load((packaged("conf") / f"{name}.yaml").read_bytes()))


def cache_folder() -> Path:
    return Path(os.environ.get("FEWSHOT_CERT_CACHE") or user_cache_path("fewshot_cert"))


def private_cache(name: str) -> Path:
    """A folder in the cache that only this user can enter, since it holds their data."""
    folder = cache_folder() / name
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if folder.stat().st_mode & 0o077:
        with suppress(PermissionError):  # another user's, who has chosen to share it
            folder.chmod(0o700)
    return folder

"""Where data and caches live unless the user says."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return Path(os.environ.get("FEWSHOT_CERT_CACHE") or user_cache_path("fewshot_cert"))


def default_data_root() -> Path:
    return Path(os.environ.get("FEWSHOT_CERT_DATA") or cache_folder() / "data")

"""Which code, on which machine, made a run."""

import json
import platform
import subprocess
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution, version
from pathlib import Path
from typing import Any

import torch

import fewshot_cert

_PACKAGES = ("torch", "lightning", "hydra-core", "numpy", "scipy")


def provenance(device: torch.device) -> dict[str, Any]:
    versions = {"fewshot_cert": fewshot_cert.__version__, "python": platform.python_version()}
    return {
        "versions": versions | {package: version(package) for package in _PACKAGES},
        "commit": _commit(),
        "device": _device_name(device),
    }


def _commit() -> str | None:
    """Of a checkout, ending in -dirty if it was edited, or of an install from a git URL."""
    checkout = Path(fewshot_cert.__file__).parents[1]
    with suppress(OSError, subprocess.CalledProcessError, PackageNotFoundError, LookupError):
        if (checkout / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            done = subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=True)
            return done.stdout.strip()
        origin = json.loads(distribution("fewshot_cert").read_text("direct_url.json") or "{}")
        return str(origin["vcs_info"]["commit_id"])
    return None


def _device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "cpu":
        threads = torch.get_num_threads()
        return f"{platform.machine()} CPU ({threads} thread{'s' * (threads > 1)})"
    return device.type

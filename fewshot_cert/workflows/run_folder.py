"""A run's folder. It belongs to one set of settings and inputs, and to one process at a time."""

import json
import platform
import shutil
import subprocess
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, distribution, version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import fewshot_cert
from fewshot_cert.atomic import SCRATCH, remove_abandoned
from fewshot_cert.errors import InputError
from fewshot_cert.locks import locked
from fewshot_cert.reporting.formats import RUN, read_json, write_json

if TYPE_CHECKING:
    import torch

PROGRESS, LOCK = ".progress", ".fewshot_cert.lock"
SHARED, FAILED = ".shared", "failed"  # in a sweep's top folder
_HARMLESS = (f"{LOCK}*", SCRATCH, ".gitkeep", ".DS_Store")
_PACKAGES = ("torch", "pytorch-lightning", "hydra-core", "numpy", "scipy")


def contents(path: Path) -> list[Path]:
    """What a folder holds, hidden files included, but for those that no run could harm."""
    if path.exists() and not path.is_dir():
        raise InputError(f"'{path}' is a file: choose a folder as `output_dir`")
    return [each for each in path.glob("*") if not any(map(each.match, _HARMLESS))]


def require_usable(path: Path) -> None:
    if (found := contents(path)) and not (path / RUN).exists():
        raise InputError(
            f"'{path}' already holds files, such as '{min(found).name}': choose another "
            "`output_dir`"
        )


@dataclass
class RunFolder:
    path: Path
    record: dict[str, Any]  # what run.json holds
    is_new: bool

    def mark_finished(self, **facts: Any) -> None:
        write_json(self.path / RUN, self.record | facts | {"finished": True})
        shutil.rmtree(self.path / PROGRESS, ignore_errors=True)


@contextmanager
def run_folder(
    path: Path,
    identity: Mapping[str, Any],
    facts: Mapping[str, Any],
    aliases: Mapping[str, str] | None = None,
) -> Iterator[RunFolder]:
    """Hold a new or empty folder, or one in which a run with this `identity` has begun.

    `aliases` are other values under which format 1 may have recorded the same inputs.
    """
    require_usable(path)
    with locked(path / LOCK, wait=False) as is_ours:
        if not is_ours:
            raise InputError(
                f"another run is writing to '{path}' right now; if there is none, as after a crash "
                f"on another machine, delete {LOCK}* there"
            )
        if is_new := not (path / RUN).exists():
            record = {"id": uuid.uuid4().hex[:12], "finished": False, "identity": identity}
            write_json(path / RUN, record | dict(facts))
        folder = RunFolder(path, read_json(path / RUN), is_new)
        _require_same(folder, identity, aliases or {})
        remove_abandoned(path)
        try:
            yield folder
        except InputError:  # leave the folder free for corrected settings
            if is_new and {each.name for each in contents(path)} <= {RUN, PROGRESS}:
                shutil.rmtree(path / PROGRESS, ignore_errors=True)
                (path / RUN).unlink()
            raise


def _require_same(
    folder: RunFolder, identity: Mapping[str, Any], aliases: Mapping[str, str]
) -> None:
    recorded = folder.record.get("identity")
    if not isinstance(recorded, dict):
        raise InputError(f"'{folder.path / RUN}' is damaged, or fewshot_cert didn't write it")
    for key in (*identity, *recorded):
        # A setting that one of the two versions lacks is the same as one that is off.
        wanted, found = identity.get(key) or None, recorded.get(key) or None
        if found not in (wanted, aliases.get(key, wanted)):
            raise InputError(
                f"'{folder.path}' already holds files of a run whose `{key}` was "
                f"{recorded.get(key)}, not {identity.get(key)}: choose another `output_dir`"
            )


def provenance(device: "torch.device") -> dict[str, Any]:
    """Which code, on which machine, made a run."""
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


def _device_name(device: "torch.device") -> str:
    import torch  # a sweep's launcher needn't wait for it

    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "cpu":
        threads = torch.get_num_threads()
        return f"{platform.machine()} CPU ({threads} thread{'s' * (threads > 1)})"
    return device.type

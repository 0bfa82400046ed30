"""A run's folder. It belongs to one set of settings and inputs, and to one process at a time."""

import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fewshot_cert.atomic import remove_abandoned, visible_files
from fewshot_cert.errors import InputError
from fewshot_cert.reporting.formats import RUN, read_json, write_json

PROGRESS = ".progress"


def require_usable(path: Path) -> None:
    if visible_files(path) and not (path / RUN).exists():
        raise InputError(f"'{path}' already holds files: choose another `output_dir`")


class RunFolder:
    """Takes a new or empty folder, or one in which a run with this `identity` has begun."""

    def __init__(self, path: Path, identity: Mapping[str, Any], facts: Mapping[str, Any]) -> None:
        self._path = path
        self._lock = FileLock(path / ".lock", blocking=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(f"another run is writing to '{path}' right now") from None
        self.is_new = not (path / RUN).exists()
        try:
            if self.is_new:
                record = {"id": uuid.uuid4().hex[:12], "finished": False, "identity": identity}
                write_json(path / RUN, record | dict(facts))
            self.record = read_json(path / RUN)
            self._require_same(identity)
        except BaseException:
            self.release()
            raise
        remove_abandoned(path)

    def mark_finished(self) -> None:
        write_json(self._path / RUN, self.record | {"finished": True})
        shutil.rmtree(self._path / PROGRESS, ignore_errors=True)

    def give_up_if_untouched(self) -> None:
        """After a refusal, leave the folder free for corrected settings."""
        if self.is_new and visible_files(self._path) == [self._path / RUN]:
            shutil.rmtree(self._path / PROGRESS, ignore_errors=True)
            (self._path / RUN).unlink()

    def release(self) -> None:
        Path(self._lock.lock_file).unlink(missing_ok=True)
        self._lock.release()

    def _require_same(self, identity: Mapping[str, Any]) -> None:
        recorded = self.record["identity"]
        for key in (*identity, *recorded):
            # A setting that one of the two versions lacks is the same as one that is off.
            if (identity.get(key) or None) != (recorded.get(key) or None):
                raise InputError(
                    f"'{self._path}' already holds files of a run whose `{key}` was "
                    f"{recorded.get(key)}, not {identity.get(key)}: choose another `output_dir`"
                )

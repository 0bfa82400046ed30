"""Finished pieces of work, kept so that a resumed run or another job needn't repeat them."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fewshot_cert.atomic import write_text


class Journal:
    """JSON values under keys that are digests of everything that the value depends on.

    Many processes may use one at once. Without a folder it keeps nothing.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder

    def get(self, key: str) -> Any:
        """The value, or None."""
        try:
            return json.loads((self._folder / key).read_bytes()) if self._folder else None
        except (FileNotFoundError, ValueError):  # a damaged value is simply worked out again
            return None

    def put(self, key: str, value: Any) -> None:
        if self._folder:
            self._folder.mkdir(parents=True, exist_ok=True)
            write_text(self._folder / key, json.dumps(value))

    @contextmanager
    def claim(self, key: str, *, wait: bool = True) -> Iterator[bool]:
        """Whether this process now has the work to itself. A claim ends with its process."""
        with ExitStack() as held:
            claimed = True
            try:
                if self._folder:
                    held.enter_context(FileLock(self._folder / f"{key}.lock", blocking=wait))
            except Timeout:
                claimed = False
            yield claimed

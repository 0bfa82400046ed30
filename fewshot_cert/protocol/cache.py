"""Finished pieces of work, kept so that a resumed run or another job needn't repeat them."""

import json
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

from fewshot_cert.atomic import write_text
from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.locks import locked


class ResultCache:
    """JSON values under keys that are digests of everything that the value depends on.

    Many processes may use one at once. Without a folder it keeps nothing.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder

    def get(self, key: str) -> Any:
        """The value, or None. A damaged one is simply worked out again."""
        if self._folder:
            with suppress(FileNotFoundError, ValueError):
                checksum, text = (self._folder / key).read_text("utf-8").split(" ", 1)
                if checksum == fingerprint([key, text]):
                    return json.loads(text)
        return None

    def put(self, key: str, value: Any) -> None:
        if self._folder:
            self._folder.mkdir(parents=True, exist_ok=True)
            text = json.dumps(value)
            write_text(self._folder / key, f"{fingerprint([key, text])} {text}")

    def claim(self, key: str, *, wait: bool = True) -> AbstractContextManager[bool]:
        """Whether this process now has the work to itself. A claim ends with its process."""
        return (
            locked(self._folder / f"{key}.lock", wait=wait) if self._folder else nullcontext(True)
        )

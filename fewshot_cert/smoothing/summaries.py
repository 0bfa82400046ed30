"""Statistics of the first so many draws. Draws are only ever added, so none goes stale."""

from collections.abc import Callable, Hashable
from typing import Any

from fewshot_cert.bounds import Array


class Summaries:
    def __init__(self) -> None:
        self._totals: dict[Hashable, dict[int, Any]] = {}
        self._latest: dict[Hashable, tuple[Hashable, Array]] = {}

    def total(self, name: Hashable, count: int, of_block: Callable[[slice], Array]) -> Array:
        """A sum over the first `count` draws. It goes on from the nearest one that is known."""
        known = self._totals.setdefault(name, {0: 0})
        if count not in known:
            start = max(earlier for earlier in known if earlier < count)
            known[count] = known[start] + of_block(slice(start, count))
        return known[count]

    def latest(self, name: Hashable, version: Hashable, compute: Callable[[], Array]) -> Array:
        """Any other statistic, kept until another version of it is asked for."""
        if name not in self._latest or self._latest[name][0] != version:
            self._latest[name] = version, compute()
        return self._latest[name][1]

"""The processes that share one job."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import distributed

from fewshot_cert.errors import InputError

T = TypeVar("T")
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Ranks:
    """By default, one process alone. Otherwise every rank must make the same calls."""

    device: torch.device = _CPU
    index: int = 0
    count: int = 1
    group: distributed.ProcessGroup | None = None

    @property
    def is_first(self) -> bool:
        return self.index == 0

    def takes(self, turn: int) -> bool:
        """Whether this rank does the piece of work with this number."""
        return turn % self.count == self.index

    def gather(self, item: T) -> list[T]:
        """Each rank's item, on every rank."""
        if self.count == 1:
            return [item]
        items: list[Any] = [None] * self.count
        distributed.all_gather_object(items, item, self.group)
        return items

    def on_first(self, work: Callable[[], T]) -> T:
        """Have the first rank do the work. All get its result, or its refusal."""
        result: Any = None
        refusal: Exception | None = None
        if self.is_first:
            try:
                result = work()
            except (InputError, OSError) as error:
                refusal = error
        result, refusal = self.gather((result, refusal))[0]
        if refusal:
            raise refusal
        return result


ALONE = Ranks()

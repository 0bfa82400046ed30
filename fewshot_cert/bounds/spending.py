"""How one call spends α. All of it is fixed before the first draw."""

import math
from bisect import bisect_right
from dataclasses import dataclass

WIN_SHARE = 0.1
FIRST_READ = 32


@dataclass(frozen=True)
class AlphaSpending:
    """When the draws are read, and the chance of error that each reading may take."""

    reads: tuple[int, ...]  # ascending sample counts at which the loop may stop
    win_level: float  # for naming a class: all classes and reads together
    looks: tuple[int, ...] = ()  # the reads at which a radius is computed
    radius_level: float = 0.0  # all looks together
    set_aside: int = 0  # first draws that choose a class, and that no look may count

    def __post_init__(self) -> None:
        if self.looks and self.reads[0] < self.looks[0]:
            raise ValueError("no read may come before the first look, since it would have none")

    @property
    def max_samples(self) -> int:
        return self.reads[-1]

    @property
    def look_level(self) -> float:
        return self.radius_level / len(self.looks)

    def latest_look(self, samples: int) -> int:
        """The size of the largest look that `samples` draws allow."""
        return self.looks[bisect_right(self.looks, samples) - 1]


def split_alpha(alpha: float, *, reads: tuple[int, ...], looks: tuple[int, ...]) -> AlphaSpending:
    """A tenth of α for the label and the rest for the radius; all for the label if no looks."""
    win_level = WIN_SHARE * alpha if looks else alpha
    return AlphaSpending(reads, win_level, looks, alpha - win_level)


def growing_sizes(first: int, last: int, *, growth: float, block: int) -> tuple[int, ...]:
    """Sample counts from `first` to `last`, growing by a factor, in whole blocks."""
    sizes = [min(first, last)]
    while sizes[-1] < last:
        sizes.append(min(block * math.ceil(sizes[-1] * growth / block), last))
    return tuple(sizes)

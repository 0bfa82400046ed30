"""Training and validation episodes as Lightning data."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler

from fewshot_cert.data.episodes import Episodes


class EpisodeBatch(NamedTuple):
    number: int
    support: Tensor  # uint8 (ways, shots, C, H, W)
    query: Tensor  # uint8 (ways, queries, C, H, W)


class _Batches(Dataset[EpisodeBatch]):
    def __init__(self, episodes: Episodes) -> None:
        self._episodes = episodes

    def __getitem__(self, number: int) -> EpisodeBatch:
        episode, pixels = self._episodes[number], self._episodes.split.pixels
        return EpisodeBatch(number, pixels(episode.support), pixels(episode.query))


class _FreshNumbers(Sampler[int]):
    """Each epoch goes on where the last one ended, and the ranks take turns."""

    def __init__(self, per_epoch: int, rank: int, ranks: int) -> None:
        self._per_epoch, self._rank, self._ranks = per_epoch, rank, ranks
        self._first = 0

    def set_epoch(self, epoch: int) -> None:
        self._first = epoch * self._per_epoch

    def __len__(self) -> int:
        return self._per_epoch

    def __iter__(self) -> Iterator[int]:
        # A generator, because a resumed run makes its iterator before Lightning sets the epoch.
        for step in range(self._first, self._first + self._per_epoch):
            yield step * self._ranks + self._rank


class EpisodeDataModule(LightningDataModule):
    """New training episodes in every epoch, and the same validation episodes each time."""

    def __init__(
        self, train: Episodes, val: Episodes, *, train_episodes: int, val_episodes: int
    ) -> None:
        super().__init__()
        self._train, self._val = train, val
        self._train_episodes, self._val_episodes = train_episodes, val_episodes

    def train_dataloader(self) -> DataLoader[EpisodeBatch]:
        assert self.trainer
        place = (self.trainer.global_rank, self.trainer.world_size)
        return _loader(self._train, _FreshNumbers(self._train_episodes, *place))

    def val_dataloader(self) -> DataLoader[EpisodeBatch]:
        return _loader(self._val, range(self._val_episodes))


def _loader(episodes: Episodes, numbers: Sampler[int] | range) -> DataLoader[EpisodeBatch]:
    # Without a generator of its own, a loader draws from the global one.
    return DataLoader(_Batches(episodes), None, sampler=numbers, generator=torch.Generator())

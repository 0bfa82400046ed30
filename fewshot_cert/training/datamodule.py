"""Training and validation episodes as Lightning data."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler

from fewshot_cert.data.episodes import Episodes
from fewshot_cert.defaults import configured


class EpisodeBatch(NamedTuple):
    number: int
    support: Tensor  # uint8 (N, C, H, W)
    support_classes: Tensor  # from 0 to ways − 1
    query: Tensor
    targets: Tensor  # likewise or, with no support set, places among all the split's classes


class Pretraining(NamedTuple):
    """Batches with no support set, for the first epochs."""

    batches: Episodes
    epochs: int


class _Batches(Dataset[EpisodeBatch]):
    """The numbers below `switch` are taken from `earlier`."""

    def __init__(
        self,
        episodes: Episodes,
        held: Tensor | None,
        earlier: Episodes | None = None,
        switch: int = 0,
    ) -> None:
        self._pixels = replace(episodes.split, held=held).pixels
        self._episodes, self._earlier, self._switch = episodes, earlier or episodes, switch
        self._places = {label: place for place, label in enumerate(episodes.split.classes)}

    def __getitem__(self, number: int) -> EpisodeBatch:
        episodes = self._earlier if number < self._switch else self._episodes
        episode, classes = episodes[number], torch.arange(episodes.ways)
        if not episodes.shots:
            classes = torch.tensor([self._places[label] for label in episode.labels])
        return EpisodeBatch(
            number,
            self._pixels(episode.support.ravel()),
            classes.repeat_interleave(episodes.shots),
            self._pixels(episode.query.ravel()),
            classes.repeat_interleave(episodes.queries),
        )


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
    """New training episodes in every epoch, and the same validation episodes each time.

    Args:
        train, val: the episodes, whose classes should differ.
        train_episodes: steps in an epoch.
        val_episodes: episodes in a validation.

    Example:
        >>> EpisodeDataModule(episodes, episodes).val_dataloader().dataset[0].support.shape
        torch.Size([2, 3, 32, 32])
    """

    def __init__(
        self,
        train: Episodes,
        val: Episodes,
        *,
        train_episodes: int = configured("train")["train_episodes"],
        val_episodes: int = configured("train")["validation"]["episodes"],
        pretraining: Pretraining | None = None,
    ) -> None:
        super().__init__()
        self._train, self._val = train, val
        self._pretraining = pretraining or Pretraining(train, epochs=0)
        self._train_episodes, self._val_episodes = train_episodes, val_episodes
        self._held: Tensor | None = None

    def setup(self, stage: str) -> None:
        assert self.trainer
        device, store = self.trainer.strategy.root_device, self._train.split.store
        if device.type == "cuda":
            self._held = store.held_on(device, free_bytes=torch.cuda.mem_get_info(device)[0])

    def teardown(self, stage: str) -> None:
        self._held = None

    def train_dataloader(self) -> DataLoader[EpisodeBatch]:
        assert self.trainer
        rank, ranks = self.trainer.global_rank, self.trainer.world_size
        earlier, epochs = self._pretraining
        batches = _Batches(self._train, self._held, earlier, epochs * self._train_episodes * ranks)
        return _loader(batches, _FreshNumbers(self._train_episodes, rank, ranks))

    def val_dataloader(self) -> DataLoader[EpisodeBatch]:
        held = self._held if self._val.split.store is self._train.split.store else None
        return _loader(_Batches(self._val, held), range(self._val_episodes))


def _loader(batches: _Batches, numbers: Sampler[int] | range) -> DataLoader[EpisodeBatch]:
    # Without a generator of its own, a loader draws from the global one.
    return DataLoader(batches, None, sampler=numbers, generator=torch.Generator())

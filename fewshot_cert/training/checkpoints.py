"""Keeping a run's best and last checkpoints."""

from pathlib import Path

from lightning import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import Tensor


class Keeper(ModelCheckpoint):
    """Keeps `name`.ckpt: the model at the highest `monitor` or, without one, the latest."""

    def __init__(self, folder: Path, name: str, monitor: str | None = None) -> None:
        super().__init__(
            folder,
            name,
            monitor,
            mode="max",
            enable_version_counter=False,
            save_on_train_epoch_end=False,
        )

    def check_monitor_top_k(self, trainer: Trainer, current: Tensor | None = None) -> bool:
        # A small validation budget saturates on easy data. Then the longer-trained model wins.
        tied = current is not None and bool(current == self.best_model_score)
        return tied or super().check_monitor_top_k(trainer, current)

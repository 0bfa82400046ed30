"""Keeping a run's best and last checkpoints, so that it can be killed at any moment."""

import io
import math
from pathlib import Path
from typing import Any, cast

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from fewshot_cert.atomic import write_bytes
from fewshot_cert.encoders.torch_archive import read_archive
from fewshot_cert.errors import InputError
from fewshot_cert.validation import first_problem

BEST, LAST = "best.ckpt", "last.ckpt"


class WholeCheckpoints(TorchCheckpointIO):
    """Lightning's own writer goes by way of the temporary folder, which may be another disk."""

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        content = io.BytesIO()
        torch.save(checkpoint, content)
        write_bytes(Path(path), content.getvalue())

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        """Lightning's own reader would pass over a wrong checksum."""
        try:
            return cast(dict[str, Any], read_archive(Path(path)))
        except Exception as error:  # it doesn't say what it raises for bad bytes
            raise InputError(
                f"'{path}' is damaged ({first_problem(error)}), so training can't go on from it: "
                f"put a good copy there, or delete it to train from the start"
            ) from error


class Keeper(Checkpoint):
    """Keeps the model with the highest `monitor`, and the state at the end of the last epoch.

    `ModelCheckpoint` would forget its best score when a run moves to another folder.
    This also stops training at `max_steps`, since a Trainer that is restored with a limit of its
    own repeats the end of the last epoch.
    """

    def __init__(self, folder: Path, monitor: str, max_steps: float = math.inf) -> None:
        self._folder, self.monitor, self._max_steps = folder, monitor, max_steps
        self.best_score: float | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop |= trainer.global_step >= self._max_steps

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self.on_train_start(trainer, pl_module)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        score = trainer.callback_metrics[self.monitor].item()
        # A small validation budget saturates on easy data. Then the longer-trained model wins.
        if trainer.strategy.broadcast(self.best_score is None or score >= self.best_score):
            self.best_score = score
            trainer.save_checkpoint(self._folder / BEST, weights_only=False)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.received_sigterm:  # the epoch may have been cut short
            return
        # Lightning logs these only afterwards, so a kill in between would lose them.
        logged = {k: v.item() for k, v in trainer.callback_metrics.items() if "train/" in k}
        for logger in trainer.loggers:
            logger.log_metrics(logged, trainer.global_step - 1)
        trainer.save_checkpoint(self._folder / LAST, weights_only=False)

    def state_dict(self) -> dict[str, Any]:
        return {"best_score": self.best_score}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_score = state_dict["best_score"]

"""Keeping a run's best and last checkpoints, so that it can be killed at any moment."""

import io
import signal
from pathlib import Path
from typing import Any, cast

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from fewshot_cert.atomic import write_bytes
from fewshot_cert.encoders.torch_archive import read_archive
from fewshot_cert.encoders.validation import first_problem
from fewshot_cert.errors import InputError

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
    """Keeps the model with the highest `monitor`, and the state at the end of the last epoch."""

    def __init__(self, folder: Path, monitor: str) -> None:
        self._folder, self.monitor = folder, monitor
        self.best_score: float | None = None
        self._on_termination = signal.getsignal(signal.SIGTERM)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # If it sees a step limit while it restores a run, Lightning repeats the last epoch's end.
        self._max_steps, trainer.fit_loop.epoch_loop.max_steps = trainer.max_steps, -1

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.fit_loop.epoch_loop.max_steps = self._max_steps
        # Lightning's handler would end an epoch early and exit as if all had gone well.
        signal.signal(signal.SIGTERM, self._on_termination)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        score = trainer.callback_metrics[self.monitor].item()
        # A small validation budget saturates on easy data. Then the longer-trained model wins.
        if trainer.strategy.broadcast(self.best_score is None or score >= self.best_score):
            self.best_score = score
            trainer.save_checkpoint(self._folder / BEST, weights_only=False)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning logs these only afterwards, so a kill in between would lose them.
        logged = {k: v.item() for k, v in trainer.callback_metrics.items() if "train/" in k}
        for logger in trainer.loggers:
            logger.log_metrics(logged, trainer.global_step - 1)
        trainer.save_checkpoint(self._folder / LAST, weights_only=False)

    def state_dict(self) -> dict[str, Any]:
        return {"best_score": self.best_score}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_score = state_dict["best_score"]

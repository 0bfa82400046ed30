"""The callback that certifies while training goes on."""

import time
from statistics import fmean
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from fewshot_cert.data.episodes import Episodes
from fewshot_cert.evaluation.protocol import Protocol, certify_episodes
from fewshot_cert.evaluation.results import results


class CertificationCallback(Callback):
    """Certifies the same validation episodes, with the same noise, at the end of each validation.

    It works on a copy of the module's `encoder` and has random streams of its own.
    """

    def __init__(self, episodes: Episodes, protocol: Protocol) -> None:
        self._episodes, self._protocol = episodes, protocol
        self.seconds = 0.0

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        # Lightning validates on a requested stop, but not when `max_steps` ends an epoch early.
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        start = time.perf_counter()
        with torch.random.fork_rng(devices=[]):
            records = certify_episodes(
                pl_module.get_submodule("encoder"),
                self._episodes,
                self._protocol,
                progress=trainer.progress_bar_callback is not None,
            )
        found = results(records, self._protocol.radii)
        for result in found:
            estimates = (
                *result.certified_accuracy,
                result.mean_radius,
                result.abstention_rate,
                result.samples,
            )
            for name, estimate in zip(_names(self._protocol, result.bound), estimates, strict=True):
                pl_module.log(name, estimate.value)
        if self._protocol.goal.radii:
            overall = fmean(e.value for result in found for e in result.certified_accuracy)
        else:
            overall = fmean(result.mean_radius.value for result in found)
        pl_module.log(default_monitor(self._protocol), overall, prog_bar=True)
        self.seconds += time.perf_counter() - start


def default_monitor(protocol: Protocol) -> str:
    """The mean radius over all bounds or, after an early stop, the mean certified accuracy.

    The mean rule's radius alone can favour a barely trained encoder, whose margins are wide.
    """
    return "val/certified_accuracy" if protocol.goal.radii else "val/mean_radius"


def monitorable(protocol: Protocol) -> list[str]:
    """The logged metrics by which a checkpoint can be chosen: those where more is better."""
    each = [name for c in protocol.certifiers for name in _names(protocol, c.bound)[:-2]]
    return [default_monitor(protocol), *each]


def _names(protocol: Protocol, bound: str) -> list[str]:
    accuracies = [f"certified_accuracy@{radius:g}" for radius in protocol.radii]
    names = (*accuracies, "mean_radius", "abstention_rate", "samples")
    return [f"val/{bound}/{name}" for name in names]

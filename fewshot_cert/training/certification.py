"""The callback that certifies while training goes on."""

import time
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
        for result in results(records, self._protocol.radii):
            estimates = (
                *result.certified_accuracy,
                result.mean_radius,
                result.abstention_rate,
                result.samples,
            )
            for name, estimate in zip(_names(self._protocol, result.bound), estimates, strict=True):
                pl_module.log(
                    name, estimate.value, prog_bar=name == default_monitor(self._protocol)
                )
        self.seconds += time.perf_counter() - start


def monitorable(protocol: Protocol) -> list[str]:
    """The logged metrics by which a checkpoint can be chosen: those where more is better."""
    return [name for c in protocol.certifiers for name in _names(protocol, c.bound)[:-2]]


def default_monitor(protocol: Protocol) -> str:
    """The first bound's mean radius or, after an early stop, its accuracy at the largest radius."""
    *accuracies, mean_radius, _, _ = _names(protocol, protocol.certifiers[0].bound)
    return accuracies[-1] if protocol.goal.radii else mean_radius


def _names(protocol: Protocol, bound: str) -> list[str]:
    accuracies = [f"certified_accuracy@{radius:g}" for radius in protocol.radii]
    names = (*accuracies, "mean_radius", "abstention_rate", "samples")
    return [f"val/{bound}/{name}" for name in names]

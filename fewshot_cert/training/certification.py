"""The callback that certifies while training goes on."""

import time
from statistics import fmean
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from fewshot_cert.data.episodes import Episodes
from fewshot_cert.evaluation.certification import Sharing, certify_episodes
from fewshot_cert.evaluation.metrics import certificate_metrics, logged_metrics
from fewshot_cert.evaluation.outcomes import Outcome, by_bound
from fewshot_cert.evaluation.protocol import Protocol
from fewshot_cert.evaluation.ranks import ALONE, Ranks


class CertificationCallback(Callback):
    """Certifies the same validation episodes, with the same noise, at the end of each validation.

    It works on a copy of the module's `encoder` and has random streams of its own.
    """

    def __init__(self, episodes: Episodes, protocol: Protocol, ranks: Ranks = ALONE) -> None:
        self._episodes, self._protocol, self._ranks = episodes, protocol, ranks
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
                sharing=Sharing(self._ranks),
            )
        logged = logged_metrics("val", by_bound(map(Outcome.of, records)), self._protocol.radii)
        pl_module.log_dict(logged, sync_dist=True)
        monitor = default_monitor(self._protocol)
        overall = fmean(v for name, v in logged.items() if monitor.removeprefix("val") in name)
        pl_module.log(monitor, overall, prog_bar=True, sync_dist=True)
        self.seconds += time.perf_counter() - start


def default_monitor(protocol: Protocol) -> str:
    """The mean radius over all bounds or, after an early stop, the mean certified accuracy.

    The mean rule's radius alone can favour a barely trained encoder, whose margins are wide.
    """
    return "val/certified_accuracy" if protocol.goal.radii else "val/mean_radius"


def monitorable(protocol: Protocol) -> list[str]:
    """The logged metrics by which a checkpoint can be chosen: those where more is better."""
    names = [name for name, m in certificate_metrics(protocol.radii).items() if m.higher_is_better]
    each = [f"val/{c.bound}/{name}" for c in protocol.certifiers for name in names]
    return [default_monitor(protocol), *each]

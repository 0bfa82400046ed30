"""The callback that certifies while training goes on."""

import time
from statistics import fmean
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from fewshot_cert.data.episodes import Episodes
from fewshot_cert.defaults import configured
from fewshot_cert.encoders.checkpoint import Defaults
from fewshot_cert.errors import InputError
from fewshot_cert.inference.engine import without_exporting
from fewshot_cert.protocol.certification import Sharing, certify_episodes
from fewshot_cert.protocol.metrics import Outcome, by_bound, certificate_metrics, logged_metrics
from fewshot_cert.protocol.protocol import Budget, Protocol
from fewshot_cert.protocol.ranks import ALONE, Ranks
from fewshot_cert.smoothing.heads import Head, head_named

_DEFAULTS = Defaults()


class CertificationCallback(Callback):
    """Certifies the same validation episodes, with the same noise, at the end of each validation.

    It works on a copy of the encoder and has random streams of its own, so it doesn't affect
    training. A module without a validation loop is certified at the end of each epoch.

    Args:
        episodes: of classes that training doesn't see.
        protocol: how they are certified. By default it is made from `settings`.
        encoder: the name of the LightningModule's part that maps images to vectors.
        settings: `sigma`, `head`, `support_draws`, `certifier`, `alpha`, `n`, `radius`,
            `max_samples` and `tolerance`, as for training; and `count`, the number of episodes.

    Example:
        >>> trainer.callbacks.append(CertificationCallback(episodes, sigma=0.1, count=2))
        >>> trainer.fit(FewShotModule(load_encoder("cifar_fs")), data)
        >>> float(trainer.callback_metrics["val/median/certified_accuracy@0"])
        1.0
    """

    def __init__(
        self,
        episodes: Episodes,
        protocol: Protocol | None = None,
        *,
        encoder: str = "encoder",
        ranks: Ranks = ALONE,
        **settings: Any,
    ) -> None:
        if protocol and settings:
            raise InputError(f"give a `protocol` or `{min(settings)}`, not both")
        self._protocol = protocol or _protocol(**settings)
        self._episodes, self._encoder, self._ranks = episodes, encoder, ranks
        self.seconds = 0.0

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self._encoder not in dict(pl_module.named_modules()):
            raise InputError(f"the module has no part {self._encoder!r}: name it, as `encoder`")

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.enable_validation:
            self.on_validation_epoch_end(trainer, pl_module)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        # Lightning validates on a requested stop, but not when `max_steps` ends an epoch early.
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        start = time.perf_counter()
        with torch.random.fork_rng(devices=[]), without_exporting():
            records = certify_episodes(
                pl_module.get_submodule(self._encoder),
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


def _protocol(
    *,
    head: str | Head = _DEFAULTS.head,
    sigma: float = _DEFAULTS.sigma,
    support_draws: int = _DEFAULTS.support_draws,
    count: int = configured("train")["validation"]["episodes"],
    **others: Any,
) -> Protocol:
    if "n" in others or "radius" in others:
        others.setdefault("max_samples", None)
    budget, fit = Budget(episodes=count, **others), head_named(head)
    stopping = budget.stopping()
    return Protocol(count, fit, budget.certifiers, stopping, sigma, 0, support_draws=support_draws)


def default_monitor(protocol: Protocol) -> str:
    """The mean radius over all bounds or, after an early stop, the mean certified accuracy.

    The mean rule's radius alone can favour a barely trained encoder, whose margins are wide.
    """
    return "val/certified_accuracy" if protocol.stopping.radii else "val/mean_radius"


def monitorable(protocol: Protocol) -> list[str]:
    """The logged metrics by which a checkpoint can be chosen: those where more is better."""
    names = [name for name, m in certificate_metrics(protocol.radii).items() if m.higher_is_better]
    each = [f"val/{c.bound}/{name}" for c in protocol.certifiers for name in names]
    return [default_monitor(protocol), *each]

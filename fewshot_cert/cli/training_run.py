"""One training run: fit, choose the best checkpoint on validation classes, certify it."""

import os
import time
from collections.abc import Mapping
from typing import Any

import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException

from fewshot_cert.atomic import write_bytes
from fewshot_cert.cli.benchmark_run import BenchmarkRun
from fewshot_cert.cli.job import Job, is_incidental
from fewshot_cert.cli.run import Run, identity
from fewshot_cert.cli.settings import BudgetSettings, TrainSettings
from fewshot_cert.cli.trainer import build_trainer
from fewshot_cert.encoders.architectures import build_encoder
from fewshot_cert.encoders.checkpoint import load_encoder
from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.errors import InputError
from fewshot_cert.evaluation.journal import Journal
from fewshot_cert.evaluation.protocol import Protocol
from fewshot_cert.evaluation.ranks import Ranks
from fewshot_cert.reporting.metrics_log import MetricsLog
from fewshot_cert.training.certification import CertificationCallback, default_monitor, monitorable
from fewshot_cert.training.checkpoints import BEST, LAST, Keeper
from fewshot_cert.training.datamodule import EpisodeDataModule
from fewshot_cert.training.logger import ForwardingLogger
from fewshot_cert.training.maml import MamlModule
from fewshot_cert.training.module import FewShotModule, Recipe

_AFTER_TRAINING = {*BudgetSettings.model_fields, "pool"}


def train(job: Job, settings: TrainSettings, ranks: Ranks) -> None:
    training = _Training(settings)
    benchmark = training.benchmark
    run = Run(job, settings, ranks, {"data": benchmark.data_digest})
    deciding = _for_training(identity(settings))
    others = TrainSettings.possible(job.companions)
    companions = [other for other in others if _for_training(identity(other)) == deciding]
    key = fingerprint([deciding, benchmark.data_digest])
    with run.opened() as unfinished:
        if not unfinished:
            return
        with (run.journal if ranks.is_first else Journal()).claim(key):
            if not (facts := ranks.on_first(lambda: _take_over(run, key))):
                facts = training.fit(run)
                ranks.on_first(lambda: _note(run, key, facts))
        encoder = ranks.on_first(lambda: load_encoder(run.folder / BEST))
        benchmark.finish(run, encoder, companions, training=facts)


def _for_training(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in _AFTER_TRAINING}


def _take_over(run: Run, key: str) -> dict[str, Any] | None:
    """Bring in what any job has done of this training. Gives its facts if it is complete."""
    noted = run.journal.get(key) or {}
    source = (run.journal_folder.parent / noted.get("folder", run.folder)).resolve()
    if source != run.folder.resolve():
        for name in (BEST, LAST):
            if (source / name).exists():
                write_bytes(run.folder / name, (source / name).read_bytes())
        for step, row in MetricsLog(source).rows.items():
            run.log({name: v for name, v in row.items() if not name.startswith("test/")}, step)
    facts = noted.get("facts") if (run.folder / BEST).exists() else None
    _note(run, key, facts)
    return facts


def _note(run: Run, key: str, facts: dict[str, Any] | None) -> None:
    folder = os.path.relpath(run.folder.resolve(), run.journal_folder.parent.resolve())
    run.journal.put(key, {"folder": folder, "facts": facts})


class _Training:
    """Making one checks all that can be checked before the first step."""

    def __init__(self, settings: TrainSettings) -> None:
        self._settings, validation = settings, settings.validation
        try:
            self._protocol = settings.protocol(validation)
        except InputError as error:
            raise InputError(f"in the `validation` settings: {error}") from error
        self._monitor = validation.monitor or default_monitor(self._protocol)
        if self._monitor not in monitorable(self._protocol):
            raise InputError(
                f"`validation.monitor` must be one of {', '.join(monitorable(self._protocol))}; "
                f"got {self._monitor!r}"
            )
        shape = {"channels": settings.dataset.channels, "image_size": settings.image_size}
        self._architecture = settings.encoder.model_dump() | shape
        build_encoder(self._architecture)  # refuses a bad size before images are decoded
        self.benchmark = benchmark = BenchmarkRun(settings)
        self._data = EpisodeDataModule(
            benchmark.episodes("train", settings.train_queries, "train_queries"),
            benchmark.episodes("val", settings.train_queries, "train_queries"),
            train_episodes=settings.train_episodes,
            val_episodes=validation.episodes,
        )
        self._certified = benchmark.episodes("val", validation.queries, "validation.queries")

    def fit(self, run: Run) -> dict[str, Any]:
        """Train, from the last checkpoint if there is one. Gives facts for the summary."""
        settings, last = self._settings, run.folder / LAST
        certification = CertificationCallback(self._certified, self._protocol, run.ranks)
        keeper = Keeper(run.folder, self._monitor)
        unlimited = settings.trainer.get("max_steps") in (None, -1)
        trainer = build_trainer(
            settings,
            callbacks=[certification, keeper],
            logger=ForwardingLogger(run.log),
            default_root_dir=run.folder,
            max_epochs=settings.dataset.epochs if unlimited else -1,
            inference_mode=False,  # MAML takes gradient steps in validation too
        )
        resumed, start = run.ranks.on_first(last.exists), time.perf_counter()
        try:
            trainer.fit(
                self._module(self._protocol),
                datamodule=self._data,
                ckpt_path=last if resumed else None,
                weights_only=True,
            )
        except (MisconfigurationException, ValueError) as error:
            if trainer.global_step or isinstance(error, InputError):
                raise
            raise InputError(f"impossible `trainer` settings: {error}") from error
        if not run.ranks.on_first(last.exists):  # it took no step
            trainer.save_checkpoint(last, weights_only=False)
        if keeper.best_score is None and run.ranks.is_first:
            print(f"No validation ran, so {BEST} is the last model.")
            write_bytes(run.folder / BEST, last.read_bytes())
        return {
            "steps": trainer.global_step,
            "monitor": self._monitor,
            "best_score": keeper.best_score,
            "resumed": resumed,  # then the times are those since
            "seconds": time.perf_counter() - start,
            "callback_seconds": certification.seconds,
        }

    def _module(self, protocol: Protocol) -> FewShotModule:
        settings, dataset = self._settings, self.benchmark.dataset
        # Without what only concerns this job, since others may take over the checkpoints.
        recorded = {
            key: value
            for key, value in _for_training(settings.recorded()).items()
            if key == "data_root" or not is_incidental(key)
        } | {"classes": dataset.assignment, "data": dataset.title}
        torch.manual_seed(settings.seed)  # for the initial weights
        recipe = Recipe(
            head=protocol.head,
            sigma=settings.train_sigma,
            noise_probability=settings.noise_probability,
            learning_rate=settings.learning_rate,
            temperature=settings.temperature,
            seed=settings.seed,
        )
        if protocol.adaptation:
            return MamlModule(self._architecture, recipe, recorded, settings.maml)
        return FewShotModule(self._architecture, recipe, recorded)

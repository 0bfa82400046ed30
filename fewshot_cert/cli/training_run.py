"""One training run: fit, choose the best checkpoint on validation classes, certify it."""

import os
from typing import Any

import numpy as np
import torch

from fewshot_cert.atomic import write_bytes
from fewshot_cert.cli.benchmark_run import FINAL, BenchmarkRun
from fewshot_cert.cli.fitting import (
    certification_in_training,
    fit,
    for_training,
    initial_encoder,
    training_module,
)
from fewshot_cert.cli.job import Job
from fewshot_cert.cli.run import Run, identity
from fewshot_cert.cli.settings import TrainSettings
from fewshot_cert.data.episodes import Episodes
from fewshot_cert.data.splits import class_samples
from fewshot_cert.encoders.fingerprint import fingerprint, weights_fingerprint
from fewshot_cert.encoders.tensor_files import read_tensor_file
from fewshot_cert.encoders.weights import fill
from fewshot_cert.errors import InputError
from fewshot_cert.evaluation.journal import Journal
from fewshot_cert.evaluation.ranks import Ranks
from fewshot_cert.reporting.metrics_log import MetricsLog
from fewshot_cert.training.certification import CertificationCallback
from fewshot_cert.training.checkpoints import BEST, LAST
from fewshot_cert.training.datamodule import EpisodeDataModule, Pretraining
from fewshot_cert.training.fine_tuning import unlabelled_batches

_PRETRAINING_BATCH = 64


def train(job: Job, settings: TrainSettings, ranks: Ranks) -> None:
    training = _Training(settings)
    benchmark = training.benchmark
    inputs = {"data": benchmark.data_digest}
    if settings.encoder.is_trained:
        inputs["encoder"] = weights_fingerprint(training.encoder)
    run = Run(job, settings, ranks, inputs)
    deciding = for_training(identity(settings))
    others = TrainSettings.possible(job.companions)
    companions = [other for other in others if for_training(identity(other)) == deciding]
    key = fingerprint([deciding, *inputs.values()])
    with run.opened() as unfinished:
        if not unfinished:
            return
        with (run.journal if ranks.is_first else Journal()).claim(key):
            if not (facts := ranks.on_first(lambda: _take_over(run, key))):
                facts = training.fit(run)
                ranks.on_first(lambda: _note(run, key, facts))
        # Only the weights go to the other ranks, since not every module can be pickled.
        weights = ranks.on_first(lambda: read_tensor_file(run.folder / BEST).under("encoder."))
        fill(encoder := training.encoder, weights, source=run.folder / BEST)
        encoder.to(memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
        benchmark.finish(run, encoder, companions, training=facts)


def _take_over(run: Run, key: str) -> dict[str, Any] | None:
    """Bring in what any job has done of this training. Gives its facts if it is complete."""
    noted = run.journal.get(key) or {}
    source = (run.journal_folder.parent / noted.get("folder", run.folder)).resolve()
    if source != run.folder.resolve():
        for name in (BEST, LAST):
            if (source / name).exists():
                write_bytes(run.folder / name, (source / name).read_bytes())
        for step, row in MetricsLog(source).rows.items():
            run.log({k: v for k, v in row.items() if k.split("/")[0] not in FINAL.values()}, step)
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
        if validation.images:
            raise InputError(
                "a data set has validation classes of its own: leave out `validation.images`"
            )
        self._protocol, self._monitor = certification_in_training(settings)
        self.encoder = initial_encoder(settings)  # refuses a bad one before images are decoded
        self.benchmark = benchmark = BenchmarkRun(settings)
        self._data = EpisodeDataModule(
            self._training_batches(),
            benchmark.episodes("val", settings.train_queries, "train_queries"),
            train_episodes=settings.train_episodes,
            val_episodes=validation.episodes,
            pretraining=self._pretraining(),
        )
        self._certified = benchmark.episodes("val", validation.queries, "validation.queries")

    def fit(self, run: Run) -> dict[str, Any]:
        settings, dataset = self._settings, self.benchmark.dataset
        samples = class_samples(dataset.splits["train"].store) if settings.dataset.is_own else {}
        module = training_module(
            settings,
            self.encoder,
            classes=dataset.assignment,
            data=dataset.title,
            class_samples=samples,
        )
        if settings.recipe.pretrain_epochs:
            split = dataset.splits["train"]
            module.add_classifier(len(split.classes), split.pixels(np.zeros(1, np.int64))[0])
        certification = CertificationCallback(self._certified, self._protocol, run.ranks)
        facts = fit(
            run, settings, module, self._data, monitor=self._monitor, callbacks=[certification]
        )
        return facts | {"callback_seconds": certification.seconds}

    def _pretraining(self) -> Pretraining | None:
        settings, split = self._settings, self.benchmark.dataset.splits["train"]
        if not settings.recipe.pretrain_epochs:
            return None
        ways = min(len(split.classes), _PRETRAINING_BATCH)
        each = min(_PRETRAINING_BATCH // ways, *map(len, split.classes.values()))
        batches = Episodes(split, ways=ways, shots=0, queries=each, seed=settings.seed)
        return Pretraining(batches, settings.recipe.pretrain_epochs)

    def _training_batches(self) -> Episodes:
        settings = self._settings
        if settings.method.name != "finetune":
            queries, ways = settings.train_queries, settings.recipe.ways
            return self.benchmark.episodes("train", queries, "train_queries", ways)
        split = self.benchmark.dataset.splits["train"]
        return unlabelled_batches(split, batch_size=settings.method.batch_size, seed=settings.seed)

"""One training run: on a data set, which ends by certifying it, or on unlabelled photos."""

import math
import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fewshot_cert.atomic import write_bytes
from fewshot_cert.data.episodes import Episodes
from fewshot_cert.data.photos import crops_as_classes, labelled_split, unlabelled_split
from fewshot_cert.data.splits import Split, class_samples
from fewshot_cert.encoders.fingerprint import fingerprint, weights_fingerprint
from fewshot_cert.encoders.modules import in_eval_mode
from fewshot_cert.encoders.tensor_files import read_tensor_file
from fewshot_cert.encoders.weights import fill
from fewshot_cert.errors import InputError
from fewshot_cert.protocol.cache import ResultCache
from fewshot_cert.protocol.ranks import Ranks
from fewshot_cert.reporting.formats import OWN_IMAGES, SUMMARY, MetricsLog, write_json
from fewshot_cert.training.certification import CertificationCallback
from fewshot_cert.training.checkpoints import BEST, LAST
from fewshot_cert.training.datamodule import EpisodeDataModule, Pretraining
from fewshot_cert.training.fine_tuning import unlabelled_batches
from fewshot_cert.workflows.benchmark import FINAL, BenchmarkRun
from fewshot_cert.workflows.config import Job
from fewshot_cert.workflows.fitting import (
    certification_in_training,
    fit,
    for_training,
    initial_encoder,
    training_module,
)
from fewshot_cert.workflows.run import Run, identity
from fewshot_cert.workflows.settings import TrainSettings

_PRETRAINING_BATCH = 64
_ROOM_TO_CROP = 4 / 3  # photos are kept this much larger than the views that are cut from them


def train_on_a_dataset(job: Job, settings: TrainSettings, ranks: Ranks) -> None:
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
        with (run.cache if ranks.is_first else ResultCache()).claim(key):
            if not (facts := ranks.on_first(lambda: _take_over(run, key))):
                facts = training.fit(run)
                ranks.on_first(lambda: _note(run, key, facts))
        # Only the weights go to the other ranks, since not every module can be pickled.
        weights = ranks.on_first(lambda: read_tensor_file(run.folder / BEST).under("encoder."))
        fill(encoder := training.encoder, weights, source=run.folder / BEST)
        in_eval_mode(encoder).to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        benchmark.finish(run, encoder, companions, training=facts)


def _take_over(run: Run, key: str) -> dict[str, Any] | None:
    """Bring in what any job has done of this training. Gives its facts if it is complete."""
    noted = run.cache.get(key) or {}
    source = (run.cache_folder.parent / noted.get("folder", run.folder)).resolve()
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
    folder = os.path.relpath(run.folder.resolve(), run.cache_folder.parent.resolve())
    run.cache.put(key, {"folder": folder, "facts": facts})


class _Training:
    """Checks all that can be checked before the first step. `fit` trains."""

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
        certification = CertificationCallback(self._certified, self._protocol, ranks=run.ranks)
        facts = fit(
            run, settings, module, self._data, monitor=self._monitor, callbacks=[certification]
        )
        return facts | {"callback_seconds": certification.seconds}

    def _pretraining(self) -> Pretraining | None:
        settings, split = self._settings, self.benchmark.dataset.splits["train"]
        if not settings.recipe.pretrain_epochs:
            return None
        size = settings.recipe.pretrain_batch or _PRETRAINING_BATCH
        ways = min(len(split.classes), size)
        each = min(size // ways, *map(len, split.classes.values()))
        batches = Episodes(split, ways=ways, shots=0, queries=each, seed=settings.seed)
        return Pretraining(batches, settings.recipe.pretrain_epochs)

    def _training_batches(self) -> Episodes:
        settings = self._settings
        if settings.method.name != "finetune":
            queries, ways = settings.train_queries, settings.recipe.ways
            return self.benchmark.episodes("train", queries, "train_queries", ways)
        split = self.benchmark.dataset.splits["train"]
        return unlabelled_batches(split, batch_size=settings.method.batch_size, seed=settings.seed)


def train_on_photos(job: Job, settings: TrainSettings, ranks: Ranks) -> None:
    if settings.method.name != "finetune":
        raise InputError(
            "`images` have no labels: add experiment=adapt or, for a folder of classes, use "
            "dataset=folder dataset.path=…"
        )
    protocol, monitor = certification_in_training(settings)
    encoder = initial_encoder(settings)
    side = math.ceil(settings.image_size * (_ROOM_TO_CROP if settings.method.views else 1))
    photos = unlabelled_split(
        Path(str(settings.images)).expanduser().resolve(),
        image_size=side,
        channels=settings.dataset.channels,
    )
    classes = _validation_classes(settings, photos)
    inputs = {"data": photos.store.digest, "encoder": weights_fingerprint(encoder)}
    if settings.validation.images:
        inputs["validation.data"] = classes.store.digest
    ways = min(settings.ways, len(classes.classes))
    episodes = partial(Episodes, classes, ways=ways, shots=settings.shots, seed=settings.seed)
    data = EpisodeDataModule(
        unlabelled_batches(photos, batch_size=settings.method.batch_size, seed=settings.seed),
        episodes(queries=settings.train_queries, queries_setting="train_queries"),
        train_episodes=settings.train_episodes,
        val_episodes=settings.validation.episodes,
    )
    certified = episodes(queries=settings.validation.queries, queries_setting="validation.queries")
    run = Run(job, settings, ranks, inputs)
    with run.opened() as unfinished:
        if unfinished:
            module = training_module(settings, encoder, dataset=None, data="unlabelled images")
            callbacks = [CertificationCallback(certified, protocol, ranks=ranks)]
            facts = fit(run, settings, module, data, monitor=monitor, callbacks=callbacks)
            summary = {OWN_IMAGES: True, "training": facts, **run.facts}
            ranks.on_first(partial(write_json, run.folder / SUMMARY, summary))
        if ranks.is_first:
            print(f"Certify with checkpoint={run.folder / BEST} support=… images=…")


def _validation_classes(settings: TrainSettings, photos: Split) -> Split:
    size, validation = settings.image_size, settings.validation
    if validation.images:
        folder = Path(validation.images).expanduser()
        return labelled_split(folder, "val", image_size=size, channels=settings.dataset.channels)
    crops = settings.shots + max(settings.train_queries, validation.queries)
    return crops_as_classes(photos, crops=crops, image_size=size)

"""One run that adapts an encoder to noise on a user's unlabelled images. It needs no benchmark."""

import math
from functools import partial
from pathlib import Path

from fewshot_cert.cli.fitting import (
    certification_in_training,
    fit,
    initial_encoder,
    training_module,
)
from fewshot_cert.cli.job import Job
from fewshot_cert.cli.run import Run
from fewshot_cert.cli.settings import TrainSettings
from fewshot_cert.data.episodes import Episodes
from fewshot_cert.data.photos import crops_as_classes, labelled_split, unlabelled_split
from fewshot_cert.data.splits import Split
from fewshot_cert.encoders.fingerprint import weights_fingerprint
from fewshot_cert.errors import InputError
from fewshot_cert.evaluation.ranks import Ranks
from fewshot_cert.reporting.formats import OWN_IMAGES, SUMMARY, write_json
from fewshot_cert.training.certification import CertificationCallback
from fewshot_cert.training.checkpoints import BEST
from fewshot_cert.training.datamodule import EpisodeDataModule
from fewshot_cert.training.fine_tuning import unlabelled_batches

_ROOM_TO_CROP = 4 / 3  # photos are kept this much larger than the views that are cut from them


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
            callbacks = [CertificationCallback(certified, protocol, ranks)]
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

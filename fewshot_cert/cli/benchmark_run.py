"""What both commands end with: certifying the test classes, and writing it all down."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from torch import nn

from fewshot_cert import __version__
from fewshot_cert.cli.analysis_run import announce_analyses
from fewshot_cert.cli.arithmetic import as_certified
from fewshot_cert.cli.datasets import configured_dataset
from fewshot_cert.cli.inheritance import Trained
from fewshot_cert.cli.run import Run
from fewshot_cert.cli.settings import RunSettings
from fewshot_cert.data.episodes import Episodes
from fewshot_cert.data.learn2learn import TasksetEpisodes
from fewshot_cert.data.pool import PooledEpisodes, pool_lacks_classes
from fewshot_cert.data.splits import Dataset, Split, shared_images
from fewshot_cert.encoders.checkpoint import precision_of
from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.errors import InputError
from fewshot_cert.evaluation.analyses import Analysis, analyse_episodes
from fewshot_cert.evaluation.certification import Sharing, certify_episodes
from fewshot_cert.evaluation.metrics import logged_metrics
from fewshot_cert.evaluation.outcomes import Outcome, by_bound
from fewshot_cert.evaluation.protocol import Protocol, Record
from fewshot_cert.evaluation.results import Result, plain_accuracy, seconds_an_image
from fewshot_cert.images.files import note
from fewshot_cert.reporting.formats import ANALYSES, CERTIFICATES, SUMMARY, write_json
from fewshot_cert.reporting.records import RunRecord, write_certificates
from fewshot_cert.reporting.report import Report

FINAL = {"test": "test", "val": "final_val"}  # what the metrics of a split are logged under


class BenchmarkRun:
    """Making one opens the data and checks that the test protocol can be run on it."""

    def __init__(self, settings: RunSettings, trained: Trained | None = None) -> None:
        self._settings = settings
        self._protocol = settings.protocol(settings)
        self.dataset, trained_on = configured_dataset(settings, trained)
        self.remarks = shared_images(self.dataset) if settings.dataset.is_own else []
        note(*self.remarks)
        _require_unseen(self.dataset, settings.split, trained_on)
        self._split = self.dataset.splits[settings.split]
        self._episodes = _test_episodes(self._split, settings)
        self.data_digest = fingerprint([self._split.store.digest, self.dataset.assignment])

    def episodes(self, split: str, queries: int, setting: str, ways: int | None = None) -> Episodes:
        settings = self._settings.model_copy(update={"ways": ways or self._settings.ways})
        return _episodes(self.dataset.splits[split], settings, queries, setting)

    def finish(
        self,
        run: Run,
        encoder: nn.Module,
        companions: Sequence[RunSettings],
        analyses: Sequence[Analysis] = (),
        **facts: Any,
    ) -> None:
        """Certify, write the run's files and print the table. `facts` join the summary."""
        run.tracker.start()
        start = time.perf_counter()
        encoder = as_certified(encoder, self._settings, run.ranks.device)
        facts["precision"] = precision_of(encoder)
        work = (encoder, self._episodes, self._protocol)
        shown = self._settings.trainer.get("enable_progress_bar") is not False
        sharing = Sharing(run.ranks, run.journal, self._possible(companions))
        records = certify_episodes(*work, progress=shown, sharing=sharing)
        facts["certification_seconds"] = time.perf_counter() - start
        key = fingerprint([__version__, run.identity])
        found = {
            each.name: analyse_episodes(
                each, *work, records, key=key, sharing=sharing, progress=shown
            )
            for each in analyses
        }
        run.ranks.on_first(lambda: self._write(run, records, found, facts))

    def _possible(self, companions: Sequence[RunSettings]) -> list[tuple[Episodes, Protocol]]:
        possible = []
        for other in companions if self._settings.cache else ():
            with suppress(InputError):  # that job will say so itself
                possible.append((_test_episodes(self._split, other), other.protocol(other)))
        return possible

    def _write(
        self, run: Run, records: list[Record], analyses: dict[str, Any], facts: dict[str, Any]
    ) -> None:
        by_class = pool_lacks_classes(self._settings.recorded(), len(self._split.classes))
        outcomes, radii = (
            by_bound(map(Outcome.of, records), by_class=by_class),
            self._protocol.radii,
        )
        summary = {
            "dataset": self._dataset_facts(),
            "results": [asdict(Result.of(each, radii)) for each in outcomes],
            "plain_accuracy": asdict(plain_accuracy(records, by_class=by_class)),
            "remarks": self.remarks,
            "seconds_an_image": seconds_an_image(records),
            **facts,
            **run.facts,
        }
        write_certificates(run.folder / CERTIFICATES, records, dataset=self.dataset.title)
        for name, found in analyses.items():
            write_json(run.folder / ANALYSES[name], found)
        write_json(run.folder / SUMMARY, summary)
        report = Report([RunRecord(run.folder.name, summary, outcomes, analyses)])
        print(f"\n{report}", flush=True)
        report.write(run.folder)
        run.log(logged_metrics(FINAL[self._split.name], outcomes, radii))
        run.tracker.log_certificates(report.comparison.series, records)
        announce_analyses(run, report.comparison, images=self._settings.logger.images)
        print(f"Saved in {run.folder}", flush=True)

    def _dataset_facts(self) -> dict[str, Any]:
        sizes = {
            name: {"classes": len(split.classes), "images": split.size}
            for name, split in self.dataset.splits.items()
        }
        return {"title": self.dataset.title, "splits": sizes, "classes": self.dataset.assignment}


def _episodes(split: Split, settings: RunSettings, queries: int, setting: str) -> Episodes:
    sampler = TasksetEpisodes if settings.sampler == "learn2learn" else Episodes
    return sampler(split, **_shape(settings), queries=queries, queries_setting=setting)


def _test_episodes(split: Split, settings: RunSettings) -> Episodes:
    if settings.pool is None:
        return _episodes(split, settings, settings.queries, "queries")
    return PooledEpisodes(split, **_shape(settings), queries=settings.queries, pool=settings.pool)


def _shape(settings: RunSettings) -> dict[str, Any]:
    return settings.model_dump(include={"ways", "shots", "seed", "one_alphabet"})


def _require_unseen(dataset: Dataset, certified: str, trained_on: Mapping[str, str]) -> None:
    for label, split in dataset.assignment.items():
        if split == certified and trained_on.get(label, "test") not in ("test", certified):
            raise InputError(
                f"{certified} class '{label}' was a {trained_on[label]} class of this checkpoint: "
                "certify with the split that it was trained on"
            )

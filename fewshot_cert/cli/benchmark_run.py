"""What both commands end with: certifying the test classes, and writing it all down."""

import time
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from torch import nn

from fewshot_cert import __version__
from fewshot_cert.cli.datasets import configured_dataset
from fewshot_cert.cli.settings import RunSettings
from fewshot_cert.data.episodes import Episodes
from fewshot_cert.data.learn2learn import TasksetEpisodes
from fewshot_cert.data.splits import Dataset
from fewshot_cert.errors import InputError
from fewshot_cert.evaluation.protocol import certify_episodes
from fewshot_cert.evaluation.results import plain_accuracy, results
from fewshot_cert.reporting.figure import plot_certified_accuracy
from fewshot_cert.reporting.records import write_certificates, write_summary
from fewshot_cert.reporting.table import formatted, results_table


class BenchmarkRun:
    """Making one opens the data and checks that the test protocol can be run on it."""

    def __init__(
        self, settings: RunSettings, output: Path, trained_on: Mapping[str, str] | None = None
    ) -> None:
        self._settings, self._output = settings, output
        self._protocol = settings.protocol(settings)
        self.dataset = configured_dataset(settings, trained_on)
        _require_unseen(self.dataset, trained_on or {})
        self._episodes = self.episodes("test", settings.queries)

    def episodes(self, split: str, queries: int, setting: str = "queries") -> Episodes:
        sampler = TasksetEpisodes if self._settings.sampler == "learn2learn" else Episodes
        return sampler(
            self.dataset.splits[split],
            ways=self._settings.ways,
            shots=self._settings.shots,
            queries=queries,
            seed=self._settings.seed,
            queries_setting=setting,
        )

    def finish(self, encoder: nn.Module, **facts: Any) -> None:
        """Certify, write the run's files and print the table. `facts` join the summary."""
        protocol, output, start = self._protocol, self._output, time.perf_counter()
        records = certify_episodes(
            encoder,
            self._episodes,
            protocol,
            progress=self._settings.trainer.get("enable_progress_bar") is not False,
        )
        seconds = time.perf_counter() - start
        write_certificates(output / "certificates.csv", records, dataset=self.dataset.title)
        found, plain = results(records, protocol.radii), plain_accuracy(records)
        summary = {
            "dataset": self._dataset_facts(),
            "results": [asdict(result) for result in found],
            "plain_accuracy": asdict(plain),
            "certification_seconds": seconds,
            **facts,
            "settings": self._settings.recorded(),
            "versions": {"fewshot_cert": __version__}
            | {package: version(package) for package in ("torch", "lightning", "numpy", "scipy")},
        }
        write_summary(output / "summary.json", summary)
        title = self._title(found[0].queries)
        table = results_table(found, stopped_early=bool(protocol.goal.radii))
        text = f"{title}; 95% intervals in brackets\n\n{table}\n\n"
        text += f"Without noise, and so without a guarantee: {formatted(plain)} % correct.\n"
        (output / "certified_accuracy.md").write_text(text, encoding="utf-8")
        plot_certified_accuracy(output / "certified_accuracy.png", records, protocol, title=title)
        print(f"\n{text}\nSaved in {output}")

    def _dataset_facts(self) -> dict[str, Any]:
        sizes = {
            name: {"classes": len(split.classes), "images": split.size}
            for name, split in self.dataset.splits.items()
        }
        return {"title": self.dataset.title, "splits": sizes, "classes": self.dataset.assignment}

    def _title(self, queries: int) -> str:
        settings, goal = self._settings, self._protocol.goal
        budget = f"n = {goal.n:,}" if goal.n else "stopping once each radius is settled"
        return (
            f"{self.dataset.title}, test classes, {settings.image_size}×{settings.image_size}, "
            f"{settings.ways}-way {settings.shots}-shot\nσ = {settings.sigma:g}, α = "
            f"{goal.alpha:g}, {budget}, {queries:,} queries in {settings.episodes:,} episodes"
        )


def _require_unseen(dataset: Dataset, trained_on: Mapping[str, str]) -> None:
    for label, split in dataset.assignment.items():
        if split == "test" and trained_on.get(label, "test") != "test":
            raise InputError(
                f"test class '{label}' was a {trained_on[label]} class of this checkpoint: "
                "certify with the split that it was trained on"
            )

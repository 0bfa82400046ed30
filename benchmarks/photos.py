"""Certified accuracy on real photos: the `photos` encoder beside the backbone that it is built on.

    python -m benchmarks.photos DATA/photos/test [--device cuda --precision float16]

The folder holds sets, and each set holds a folder for each class. Episodes are 5-way, the rule is
the median, and α is 0.001. Sampling stops once each radius is settled. The 1-shot and 5-shot
episodes share their queries and their draws.
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from tabulate import tabulate
from torch import nn

from fewshot_cert import load_encoder, pretrained_encoder
from fewshot_cert.data.episodes import Episodes
from fewshot_cert.data.photos import labelled_split
from fewshot_cert.encoders.checkpoint import defaults_of
from fewshot_cert.images.files import subfolders
from fewshot_cert.inference.precision import at_precision
from fewshot_cert.protocol.cache import ResultCache
from fewshot_cert.protocol.certification import Sharing, certify_episodes
from fewshot_cert.protocol.enrolment import fit_heads
from fewshot_cert.protocol.metrics import results
from fewshot_cert.protocol.protocol import Protocol
from fewshot_cert.smoothing.certifiers import certifier_for
from fewshot_cert.smoothing.heads import head_named
from fewshot_cert.smoothing.sampler import Sampler
from fewshot_cert.smoothing.stopping import StoppingRule

Series = list[Episodes]  # of one set, for each number of shots


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--checkpoint", default="photos")
    parser.add_argument("--backbone", help="a folder that holds DINOv2-small")
    parser.add_argument("--encoders", nargs="+", default=["adapted", "frozen"])
    parser.add_argument("--sigmas", nargs="+", type=float, default=[0, 0.25, 0.5])
    parser.add_argument("--radii", nargs="+", type=float, default=[0, 1, 2], help="in units of σ")
    parser.add_argument("--episodes", type=int, default=12, help="of each set, with 5 queries each")
    parser.add_argument("--max-samples", type=int, default=1000, help="of each query")
    parser.add_argument("--cache", type=Path, help="a folder, with which a stopped run goes on")
    parser.add_argument("--shots", nargs="+", type=int, default=[5, 1])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision")
    options = parser.parse_args()

    adapted = load_encoder(options.checkpoint, backbone=options.backbone)
    defaults, side = defaults_of(adapted), adapted.input_shape[1]
    sets = {}
    for folder in subfolders(options.folder):
        split = labelled_split(folder, "test", image_size=side, channels=3)
        shape = {"ways": 5, "queries": 1, "seed": 0}
        sets[folder.name] = [Episodes(split, shots=shots, **shape) for shots in options.shots]
    rule, head = (certifier_for(rule="median"),), head_named(defaults.head)
    protocol = Protocol(options.episodes, head, rule, StoppingRule(), defaults.sigma, seed=0)
    scratch = tempfile.TemporaryDirectory()
    cache = ResultCache(options.cache or Path(scratch.name))

    for name in options.encoders:
        model = options.backbone or "facebook/dinov2-small"
        encoder = pretrained_encoder(model, image_size=side) if name == "frozen" else adapted
        given = encoder.to(options.device)
        for sigma in options.sigmas:
            encoder = at_precision(given, options.precision, sigma=sigma, shape=(3, side, side))
            if sigma:
                radii = tuple(share * sigma for share in options.radii)
                stopping = StoppingRule(radii=radii, max_samples=options.max_samples)
                changes = {"sigma": sigma, "support_draws": defaults.support_draws}
                noisy = replace(protocol, stopping=stopping, **changes)
                columns = [list(certified(encoder, each, noisy, cache)) for each in sets.values()]
            else:
                columns = [list(plain(encoder, series, protocol)) for series in sets.values()]
            rows = [
                [cells[0][0], *(text for _, _, text in cells), np.mean([v for _, v, _ in cells])]
                for cells in zip(*columns, strict=True)
            ]
            title = f"{name}, σ = {sigma:g}" if sigma else f"{name}, no noise"
            print("\n" + tabulate(rows, [title, *sets, "mean"], floatfmt=".1f"), flush=True)


def certified(
    encoder: nn.Module, series: Series, protocol: Protocol, cache: ResultCache
) -> Iterator[tuple[str, float, str]]:
    sharing = Sharing(cache=cache, companions=[(episodes, protocol) for episodes in series])
    for episodes in series:
        records = certify_episodes(encoder, episodes, protocol, sharing=sharing)
        (result,) = results(records, protocol.radii)
        for radius, share in zip(result.radii, result.certified_accuracy, strict=True):
            value, low, high = (100 * each for each in (share.value, share.low, share.high))
            yield (
                f"{episodes.shots}-shot, r = {radius:g}",
                value,
                f"{value:.1f} [{low:.0f}, {high:.0f}]",
            )
        yield f"{episodes.shots}-shot, draws", result.samples.value, f"{result.samples.value:.0f}"


def plain(
    encoder: nn.Module, series: Series, protocol: Protocol
) -> Iterator[tuple[str, float, str]]:
    """With no noise on the supports or the queries, and so with no guarantee."""
    sampler, split = Sampler(encoder, protocol.sigma), series[0].split
    embeddings = sampler.clean(split.pixels(np.arange(split.size))).cpu()
    for episodes in series:
        right = [
            head.best_label(embeddings[query]) == label
            for episode, head in fit_heads(sampler, episodes, protocol, progress=True).values()
            for label, query in zip(episode.labels, episode.query.ravel(), strict=True)
        ]
        yield f"{episodes.shots}-shot", 100 * np.mean(right), f"{100 * np.mean(right):.1f}"


if __name__ == "__main__":
    main()

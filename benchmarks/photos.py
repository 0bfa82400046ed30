"""Certified accuracy on real photos: the `photos` encoder beside the backbone that it is built on.

    python -m benchmarks.photos DATA/photos/test [--device cuda --precision float16]

The folder holds sets, and each set holds a folder for each class. Episodes are 5-way, the rule is
the median, and α is 0.001. The 1-shot and 5-shot episodes share their queries and their draws.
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
from fewshot_cert.data.episodes import PooledEpisodes
from fewshot_cert.data.photos import labelled_split
from fewshot_cert.encoders.checkpoint import defaults_of
from fewshot_cert.images.files import subfolders
from fewshot_cert.inference.frozen import at_precision
from fewshot_cert.protocol.cache import ResultCache
from fewshot_cert.protocol.certification import Sharing, certify_episodes
from fewshot_cert.protocol.enrolment import fit_heads
from fewshot_cert.protocol.metrics import results
from fewshot_cert.protocol.protocol import Protocol
from fewshot_cert.smoothing.certifiers import certifier_for
from fewshot_cert.smoothing.heads import head_named
from fewshot_cert.smoothing.sampler import Sampler
from fewshot_cert.smoothing.stopping import StoppingRule

SHOTS = (5, 1)
RADII_IN_SIGMAS = (0, 1, 2)
Series = list[PooledEpisodes]  # of one set, for each number of shots


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--checkpoint", default="photos")
    parser.add_argument("--backbone", help="a folder that holds DINOv2-small")
    parser.add_argument("--encoders", nargs="+", default=["adapted", "frozen"])
    parser.add_argument("--sigmas", nargs="+", type=float, default=[0, 0.25, 0.5])
    parser.add_argument("--pool", type=int, default=200, help="query photos of each set")
    parser.add_argument("--episodes", type=int, default=200, help="of each set")
    parser.add_argument("--n", type=int, default=1000, help="draws of each query")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision")
    options = parser.parse_args()

    adapted = load_encoder(options.checkpoint, backbone=options.backbone)
    defaults, side = defaults_of(adapted), adapted.input_shape[1]
    sets = {}
    for folder in subfolders(options.folder):
        split = labelled_split(folder, "test", image_size=side, channels=3)
        shape = {"ways": 5, "queries": 1, "seed": 0, "pool": options.pool}
        sets[folder.name] = [PooledEpisodes(split, shots=shots, **shape) for shots in SHOTS]
    stopping = StoppingRule.to_certify(
        alpha=1e-3, n=options.n, radius=None, max_samples=options.n, tolerance=0
    )
    rule, head = (certifier_for(rule="median"),), head_named(defaults.head)
    protocol = Protocol(options.episodes, head, rule, stopping, defaults.sigma, seed=0)

    for name in options.encoders:
        model = options.backbone or "facebook/dinov2-small"
        encoder = pretrained_encoder(model, image_size=side) if name == "frozen" else adapted
        encoder = at_precision(encoder.to(options.device), options.precision)
        for sigma in options.sigmas:
            if sigma:
                noisy = replace(protocol, sigma=sigma, support_draws=defaults.support_draws)
                columns = [list(certified(encoder, series, noisy)) for series in sets.values()]
            else:
                columns = [list(plain(encoder, series, protocol)) for series in sets.values()]
            rows = [
                [cells[0][0], *(text for _, _, text in cells), np.mean([v for _, v, _ in cells])]
                for cells in zip(*columns, strict=True)
            ]
            title = f"{name}, σ = {sigma:g}" if sigma else f"{name}, no noise"
            print("\n" + tabulate(rows, [title, *sets, "mean"], floatfmt=".1f"), flush=True)


def certified(
    encoder: nn.Module, series: Series, protocol: Protocol
) -> Iterator[tuple[str, float, str]]:
    radii = [share * protocol.sigma for share in RADII_IN_SIGMAS]
    with tempfile.TemporaryDirectory() as folder:
        others = [(episodes, protocol) for episodes in series]
        sharing = Sharing(cache=ResultCache(Path(folder)), companions=others)
        for episodes in series:
            (result,) = results(
                certify_episodes(encoder, episodes, protocol, sharing=sharing), radii
            )
            for radius, share in zip(radii, result.certified_accuracy, strict=True):
                value, low, high = (100 * each for each in (share.value, share.low, share.high))
                text = f"{value:.1f} [{low:.1f}, {high:.1f}]"
                yield f"{episodes.shots}-shot, r = {radius:g}", value, text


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

"""The bounds against each other, on one checkpoint's test classes at α = 0.001.

    python -m benchmarks.tightness CHECKPOINT [--data-root DIR]

Whatever is compared is worked out on the same queries, from the same stream of draws.
"""

import argparse
from pathlib import Path

from fewshot_cert.data.catalogue import open_dataset
from fewshot_cert.data.episodes import Episodes
from fewshot_cert.encoders.checkpoint import read_checkpoint
from fewshot_cert.protocol.certification import certify_episodes
from fewshot_cert.protocol.metrics import Result, results
from fewshot_cert.protocol.protocol import Protocol
from fewshot_cert.reporting.exhibits import plain_text
from fewshot_cert.reporting.tables import results_table
from fewshot_cert.smoothing.certifiers import CERTIFIERS
from fewshot_cert.smoothing.heads import prototype
from fewshot_cert.smoothing.stopping import StoppingRule


class Bench:
    def __init__(self, path: Path, data_root: Path | None) -> None:
        checkpoint = read_checkpoint(path)
        self.encoder, self.sigma = checkpoint.encoder, checkpoint.settings["sigma"]
        self.split = open_dataset(
            checkpoint.settings["dataset"]["name"],
            data_root=data_root or Path(checkpoint.settings["data_root"]),
            image_size=checkpoint.architecture["image_size"],
            channels=checkpoint.architecture["channels"],
        ).splits["test"]

    def run(
        self, bounds: str, stopping: StoppingRule, episodes: int, ways: int = 5
    ) -> list[Result]:
        certifiers = tuple(CERTIFIERS[bound] for bound in bounds.split())
        protocol = Protocol(episodes, prototype, certifiers, stopping, self.sigma, seed=0)
        series = Episodes(self.split, ways=ways, shots=5, queries=1, seed=0)
        found = results(certify_episodes(self.encoder, series, protocol), protocol.radii)
        print(f"\n{ways}-way 5-shot, {found[0].queries} queries, {stopping}")
        print(plain_text(results_table(found, stopped_early=bool(stopping.radii))), flush=True)
        return found


def abstentions(bench: Bench) -> str:
    quantile, *_ = bench.run("quantile probit lipschitz", StoppingRule(n=1000), 100)
    return (
        f"the mean rule abstains on {quantile.abstention_rate.value:.1%} (target: at most 1.5%) "
        f"with {quantile.samples.value:,.0f} samples a query (at most 1,500)"
    )


def median_against_cohen(bench: Bench) -> str:
    leads = []
    for ways, episodes in ((5, 100), (20, 25)):
        median, cohen = bench.run(
            "median cohen", StoppingRule(n=1100, max_samples=1100), episodes, ways
        )
        pairs = zip(median.certified_accuracy, cohen.certified_accuracy, strict=True)
        leads.append(
            f"{ways}-way " + " ".join(f"{100 * (a.value - b.value):+.1f}" for a, b in pairs)
        )
    return f"median leads cohen at 0, σ/4, σ/2, σ, 2σ by {'; '.join(leads)} points (at least 0)"


def early_stopping(bench: Bench) -> str:
    (early,) = bench.run("median", StoppingRule(radii=(bench.sigma,)), 50)
    (fixed,) = bench.run("median", StoppingRule(n=10_000, max_samples=10_000), 50)
    at_sigma = fixed.certified_accuracy[fixed.radii.index(bench.sigma)]
    return (
        f"radius=σ differs from n = 10,000 by "
        f"{100 * (early.certified_accuracy[0].value - at_sigma.value):+.2f} points (within 0.5) "
        f"with 1/{fixed.samples.value / early.samples.value:.1f} of the samples (at most 1/15)"
    )


def quantile_against_lipschitz(bench: Bench) -> str:
    (quantile,) = bench.run("quantile", StoppingRule(n=1000), 6)
    (lipschitz,) = bench.run("lipschitz", StoppingRule(n=100_000, max_samples=100_000), 6)
    ratio = quantile.mean_radius.value / lipschitz.mean_radius.value
    return (
        f"quantile at n = 1,000 has {ratio:.2f}× "
        "the mean radius of lipschitz at n = 100,000 (at least 2.5×)"
    )


PARTS = {
    part.__name__: part
    for part in (abstentions, median_against_cohen, early_stopping, quantile_against_lipschitz)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--data-root", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    bench = Bench(options.checkpoint, options.data_root)
    for name in options.only:
        print(f"\n=> {PARTS[name](bench)}", flush=True)


if __name__ == "__main__":
    main()

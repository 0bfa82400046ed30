"""Noisy samples a second beside ART, and peak memory, with Conv-4 at 84×84.

    python -m benchmarks.sampling

Each measurement has a process of its own, and uses the libraries as a user's script would.
"""

import argparse
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
from tabulate import tabulate
from torch import nn

from fewshot_cert import SmoothedClassifier
from fewshot_cert.encoders.conv4 import Conv4

SHAPE, SIGMA, WAYS = (3, 84, 84), 0.25, 5


def conv4(textbook: bool) -> nn.Module:
    """Ours pools before ReLU. The textbook's, which users bring, does it the other way round."""
    torch.manual_seed(0)
    encoder = Conv4(channels=SHAPE[0], image_size=SHAPE[1]).eval()
    if textbook:
        for block in encoder.blocks:
            block[2], block[3] = nn.ReLU(), block[2]
    return encoder


def ours(textbook: bool, n: int) -> float:
    classifier = SmoothedClassifier(conv4(textbook), SIGMA, progress=False)
    classifier.enroll(torch.rand(WAYS, *SHAPE), range(WAYS))
    query = torch.rand(1, *SHAPE)
    classifier.certify(query, n=64, max_samples=64)
    start = time.perf_counter()
    (certificate,) = classifier.certify(query, n=n, max_samples=n)
    return certificate.samples / (time.perf_counter() - start)


def art(textbook: bool, n: int, batch_size: int) -> float:
    from art.estimators.certification.randomized_smoothing import PyTorchRandomizedSmoothing

    model = nn.Sequential(conv4(textbook), nn.Linear(512, WAYS))
    peer = PyTorchRandomizedSmoothing(
        model, nn.CrossEntropyLoss(), SHAPE, WAYS, scale=SIGMA, device_type="cpu"
    )
    query = torch.rand(1, *SHAPE).numpy()
    peer.certify(query, n=32, batch_size=batch_size)
    start = time.perf_counter()
    peer.certify(query, n=n, batch_size=batch_size)
    return (n + peer.sample_size) / (time.perf_counter() - start)


def _with_peak(work, *arguments) -> tuple[float, float]:
    rate = work(*arguments)
    unit = 1 if sys.platform == "darwin" else 1024
    return rate, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def measure(work, *arguments) -> tuple[float, float]:
    """Samples a second, and the process's peak memory in GB."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_with_peak, work, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--memory-n", type=int, default=100_000, help="0 skips it")
    options = parser.parse_args()

    rows = []
    for textbook in (True, False):
        contenders = [(ours,), (art, 32), (art, 8)]
        rounds = [
            [measure(work, textbook, options.n, *rest)[0] for work, *rest in contenders]
            for _ in range(options.rounds)
        ]
        mine, *peers = map(statistics.median, zip(*rounds, strict=True))
        name = "ReLU, then pool" if textbook else "pool, then ReLU"
        rows.append([name, f"{mine:.0f}", *(f"{p:.0f} ({mine / p:.1f}×)" for p in peers)])
    print(f"Noisy samples a second, n = {options.n:,}, {torch.get_num_threads()} threads")
    print(tabulate(rows, ["Conv-4", "ours", "ART, default batch 32", "ART, batch 8"], "github"))
    if options.memory_n:
        rate, peak = measure(ours, True, options.memory_n)
        print(f"\nOurs at n = {options.memory_n:,}: {peak:.2f} GB at peak, {rate:.0f} samples/s")
        print(f"ART at n = 3,000: {measure(art, True, 3000, 32)[1]:.2f} GB at peak")


if __name__ == "__main__":
    main()

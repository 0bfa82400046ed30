"""How long data take: a second opening, an episode beside a training step, and ten times the data.

python -m benchmarks.data DATA_ROOT     # which holds mini_imagenet/
"""

import argparse
import os
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from fewshot_cert.cli.allocator import keep_large_blocks
from fewshot_cert.data.catalogue import folder_source, open_dataset
from fewshot_cert.data.episodes import Episodes
from fewshot_cert.data.store import open_store
from fewshot_cert.encoders.conv4 import Conv4
from fewshot_cert.training.datamodule import EpisodeDataModule


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def mini_imagenet(data_root: Path) -> None:
    def opened():
        return open_dataset("mini_imagenet", data_root=data_root, image_size=84, channels=3)

    splits = opened().splits
    images = sum(split.size for split in splits.values())
    print(f"opening {images:,} images again: {seconds(opened, 3):.2f} s")

    episodes = Episodes(splits["train"], ways=5, shots=5, queries=15, seed=0)
    data = EpisodeDataModule(episodes, episodes, train_episodes=200, val_episodes=1)
    batches = iter(data.train_dataloader())
    drawing = seconds(lambda: next(batches), 200)
    encoder = Conv4(channels=3, image_size=84).to(memory_format=torch.channels_last)
    pixels = torch.rand(100, 3, 84, 84).contiguous(memory_format=torch.channels_last)
    step = seconds(lambda: encoder(pixels).sum().backward(), 7)
    print(f"an episode: {1e3 * drawing:.2f} ms, {drawing / step:.2%} of a {step:.2f} s step")


def growth(images: int) -> None:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "photos")
        for index in range(images):
            path = folder / f"class{index // 100}" / f"{index}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(0, 256, (84, 84, 3), np.uint8)).save(path)

        def opened():
            return open_store(folder_source(folder), image_size=84, channels=3)

        os.environ["FEWSHOT_CERT_CACHE"] = f"{scratch}/timed"
        first, again = seconds(opened), seconds(opened, 3)
        os.environ["FEWSHOT_CERT_CACHE"] = f"{scratch}/traced"
        tracemalloc.start()
        opened()
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
    print(f"{images:,} images: first {first:.2f} s, again {again:.3f} s, {peak:.1f} MB allocated")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_root", type=Path)
    keep_large_blocks()  # as the commands do
    mini_imagenet(parser.parse_args().data_root)
    for images in (2_000, 20_000):
        growth(images)


if __name__ == "__main__":
    main()

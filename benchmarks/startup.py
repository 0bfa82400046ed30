"""How long `certify.py` takes, from its start, to answer for one 84×84 image.

    python -m benchmarks.startup

It enrols five classes of five JPEG files, with the default settings. The images are random smooth
patterns, and the encoder is a Conv-4 with random weights, in a training checkpoint's format.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from PIL import Image
from tabulate import tabulate

from benchmarks.classes import problem
from fewshot_cert.encoders.checkpoint import stamp
from fewshot_cert.reporting.formats import SUMMARY, read_json

SIDE, WAYS, SHOTS = 84, 5, 5
COMMAND = [sys.executable, Path(__file__).parents[1] / "certify.py"]


def write_inputs(folder: Path) -> None:
    encoder, images = problem(SIDE)
    checkpoint = {"state_dict": encoder.state_dict(prefix="encoder.")}
    stamp(checkpoint, architecture=encoder.architecture, settings={})
    torch.save(checkpoint, folder / "best.ckpt")
    pictures = [Image.fromarray((255 * x).byte().permute(1, 2, 0).numpy()) for x in images[:WAYS]]
    pictures[0].save(folder / "new.jpg")
    for label, picture in enumerate(pictures):
        (place := folder / "support" / str(label)).mkdir(parents=True)
        for shot in range(SHOTS):
            picture.save(place / f"{shot}.jpg", quality=90 - shot)


def timed(folder: Path, output: str) -> list[float]:
    """Seconds until the command has ended, CPU seconds, and the draws that it took."""
    arguments = [
        "checkpoint=best.ckpt",
        "support=support",
        "images=new.jpg",
        f"output_dir={output}",
    ]
    before, start = os.times(), time.perf_counter()
    subprocess.run([*COMMAND, *arguments], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    seconds, after = time.perf_counter() - start, os.times()
    cpu = (
        after.children_user + after.children_system - before.children_user - before.children_system
    )
    return [seconds, cpu, read_json(folder / output / SUMMARY)["certificates"][0]["samples"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(Path(scratch))
        rows = [timed(Path(scratch), f"run{number}") for number in range(rounds)]
    print(tabulate(rows, ["seconds", "CPU seconds", "draws"], "github", floatfmt=".2f"))
    median = statistics.median(row[0] for row in rows)
    print(f"Median: {median:.2f} s with {torch.get_num_threads()} threads")


if __name__ == "__main__":
    main()

"""The photo command with its defaults and `radius=0.25`: how soon each answer comes."""

import shutil
import statistics
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed.timing import Options, accelerator, command, show
from fewshot_cert.images.files import support_files
from fewshot_cert.reporting.formats import SUMMARY, read_json

SHOTS, QUERIES = 5, 2


def report(options: Options) -> None:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, files in support_files(options.data_root / "photos/test/flowers").items():
            for number, file in enumerate(files[: SHOTS + QUERIES]):
                place = folder / (f"support/{name}" if number < SHOTS else "new")
                place.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, place / f"{number} {name}.jpg")
        enrolling = command(
            "certify", accelerator(options), "support=support", "save=saved", cwd=folder
        )
        words = [Path(sys.executable).with_name("fewshot-certify"), accelerator(options)]
        words += ["checkpoint=saved", "images=new", "radius=0.25", "json=true", "output_dir=run"]
        start = time.perf_counter()
        with subprocess.Popen(words, cwd=folder, stdout=subprocess.PIPE) as process:
            moments = [time.perf_counter() - start for _ in process.stdout]
        summary = read_json(folder / "run" / SUMMARY)
    draws = [row["samples"] for row in summary["certificates"]]
    a_draw = moments[-1] / sum(draws)  # photos share rounds, and so their answers come in bursts
    rows = [
        ["enrolling, checking and saving 25 photos", f"{enrolling:.1f}"],
        ["the first answer of the saved classifier", f"{moments[0]:.1f}"],
        ["the longest wait for another", f"{max(b - a for a, b in pairwise(moments)):.1f}"],
        [
            f"the median photo, of {statistics.median(draws):g} draws",
            f"{a_draw * statistics.median(draws):.1f}",
        ],
        [f"all {len(moments)} photos", f"{moments[-1]:.1f}"],
    ]
    show(f"Photos in {summary['precision']}, on {summary['engine']}", ["", "seconds"], rows)

"""What sharing draws saves, timed through `certify.py` from its start to its exit.

    python -m benchmarks.sweeps CHECKPOINT [--only sweep|pool] [key=value ...]

Any `key=value` goes to every command.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

Timer = Callable[..., float]

_SCRIPT = Path(__file__).parents[1] / "certify.py"


def seconds_to_certify(*arguments: str) -> float:
    with TemporaryDirectory() as folder:
        command = [sys.executable, _SCRIPT, *arguments, f"output_dir={folder}"]
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start


def sweep(timed: Timer) -> str:
    largest = timed("alpha=0.0001", "n=1000", "shots=5")
    whole = timed("-m", "alpha=0.01,0.001,0.0001", "n=500,1000", "shots=1,5")
    return (
        f"12 jobs take {whole:.0f} s, and the largest alone {largest:.0f} s: "
        f"{whole / largest:.2f}× (target: at most 2×)"
    )


def pool(timed: Timer) -> str:
    """The baseline draws as many samples, of about as many images, with one question each."""
    once = timed("episodes=100", "max_samples=${n}", "certifier=median")
    many = timed("experiment=pool")
    return (
        f"10,000 episodes take {many:.0f} s, and sampling 500 images {once:.0f} s: "
        f"{many / once:.2f}× (target: at most 2×)"
    )


PARTS = {part.__name__: part for part in (sweep, pool)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--only", action="append", choices=PARTS)
    options, settings = parser.parse_known_args()
    shared = [f"checkpoint={options.checkpoint}", "trainer.enable_progress_bar=false", *settings]
    for name in options.only or PARTS:
        print(PARTS[name](lambda *own: seconds_to_certify(*own, *shared)), flush=True)


if __name__ == "__main__":
    main()

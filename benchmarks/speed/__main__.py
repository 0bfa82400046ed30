"""Time every feature as users call it, with the peers beside it.

    python -m benchmarks.speed [PART ...] [--data-root DATA] [--device cuda]

Nothing else should run meanwhile. Parts that need real images are skipped without --data-root.
"""

import argparse
import os
import platform
import time
from pathlib import Path

import torch

from benchmarks.speed.timing import Options, in_a_new_process, run_part

PARTS = (
    "engines",
    "sampling",
    "training",
    "calls",
    "classes",
    "commands",
    "folders",
    "sweeps",
    "data",
    "same_answer",
    "photos",
)
NEED_DATA = ("sweeps", "same_answer", "photos")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--data-root", type=Path, help="holds cifar_fs/ and the others")
    parser.add_argument("--checkpoint", default="cifar_fs", help="for the parts on CIFAR-FS")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--quick", action="store_true", help="only the smallest inputs")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"unknown part {min(unknown)!r}: choose from {', '.join(PARTS)}")
    root = given.data_root and given.data_root.resolve()
    options = Options(given.device, root, given.checkpoint, given.quick)
    os.environ["WANDB_MODE"] = "offline"

    hardware = f"{platform.machine()}, {torch.backends.cpu.get_cpu_capability()}"
    if options.device != "cpu":
        hardware += f", {torch.cuda.get_device_name(options.device)}"
    print(f"{hardware}, {torch.get_num_threads()} threads, torch {torch.__version__}", flush=True)
    for name in given.parts or PARTS:
        if name in NEED_DATA and not options.data_root:
            print(f"\n({name}: skipped without --data-root)")
            continue
        start = time.perf_counter()
        in_a_new_process(run_part, name, options)
        print(f"\n({name}: {time.perf_counter() - start:.0f} s)", flush=True)


if __name__ == "__main__":
    main()

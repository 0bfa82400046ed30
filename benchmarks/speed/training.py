"""Images a second through `fewshot-train`, beside a plain loop; and the cost of the callback."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from benchmarks.speed import peers
from benchmarks.speed.subjects import WAYS, as_in_textbooks, encoder_named
from benchmarks.speed.timing import Options, accelerator, command, in_a_new_process, seconds, show
from fewshot_cert.inference.precision import cpu_has
from fewshot_cert.reporting.formats import SUMMARY, read_json

SHOTS, QUERIES = 5, 15
SMALL_SHOTS, SMALL_QUERIES = 1, 2  # a batch that suits a cache, though it trains less well
CASES = [("Conv-4", 28, 300), ("Conv-4", 84, 50), ("ResNet-12", 32, 20)]  # with the steps
_GLYPHS = "dataset=glyphs", "dataset.channels=3", "episodes=1", "n=32", "max_samples=32"


def fitted(options: Options, *settings: str) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        command("train", *_GLYPHS, accelerator(options), *settings, f"output_dir={folder}")
        return read_json(Path(folder, SUMMARY))["training"]


def ours(options: Options, name: str, side: int, steps: int, precision: str = "32") -> float:
    """All of fitting, with its set-up and its checkpoints, but without validation."""
    steps *= 1 if options.device == "cpu" else 20
    encoder = f"encoder={name.lower().replace('-', '')}", f"image_size={side}"
    alone = (
        "+trainer.limit_val_batches=0",
        f"trainer.max_steps={steps}",
        f"trainer.precision={precision}",
    )
    return steps * WAYS * (SHOTS + QUERIES) / fitted(options, *encoder, *alone)["seconds"]


def loop(device: str, name: str, side: int, shots: int, queries: int) -> float:
    encoder = as_in_textbooks(encoder_named(name, side)).to(device)
    optimiser = torch.optim.Adam(encoder.parameters())
    episode = torch.randint(256, (WAYS, shots + queries, 3, side, side), dtype=torch.uint8)
    step = partial(peers.eager_training_step, encoder, optimiser)
    return WAYS * (shots + queries) / seconds(lambda: step(episode.to(device), shots))


def report(options: Options) -> None:
    rows = []
    for name, side, steps in options.among(CASES):
        own = ours(options, name, side, 10 if options.quick else steps)
        sizes = (SHOTS, QUERIES), (SMALL_SHOTS, SMALL_QUERIES)
        rates = [in_a_new_process(loop, options.device, name, side, *size) for size in sizes]
        rows.append(
            [f"{name}, {side}", f"{own:,.0f}", *(f"{r:,.0f} ({own / r:.1f}×)" for r in rates)]
        )
    headers = ["encoder, side", "ours, 100 images a step", "loop, 100", "loop, 15"]
    show("Training images a second", headers, rows)
    if options.device != "cpu" or cpu_has("avx512_bf16", "amx_bf16"):
        rates = [[ours(options, *case, each) for each in ("32", "bf16-mixed")] for case in CASES]
        rows = [
            [f"{name}, {side}", f"{full:,.0f}", f"{half:,.0f} ({half / full:.1f}×)"]
            for (name, side, _), (full, half) in zip(CASES, rates, strict=True)
        ]
        show("Training images a second", ["encoder, side", "float32", "bfloat16"], rows)
    facts = fitted(options, "trainer.max_steps=10" if options.quick else "trainer.max_epochs=1")
    callback, whole = facts["callback_seconds"], facts["seconds"]
    print(f"\nThe callback takes {callback:.1f} s of an epoch's {whole:.1f} s, at 28×28")

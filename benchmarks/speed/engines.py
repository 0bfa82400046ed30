"""Whole calls to `certify`, beside the bare network in ONNX Runtime, tuned."""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from io import BytesIO

import torch

from benchmarks.speed.subjects import SIGMA, WAYS, discerning, patterns
from benchmarks.speed.timing import Options, seconds, show
from fewshot_cert import SmoothedClassifier, load_encoder
from fewshot_cert.encoders.shipped import SHIPPED

# With about a second's draws. Nothing was tuned to the last two.
SUBJECTS = [
    ("Conv-4", 84, 1024),
    ("cifar_fs", 32, 4096),
    ("mini_imagenet", 84, 4096),
    ("omniglot", 32, 4096),
    ("photos", 224, 32),
    ("ResNet-18", 128, 256),
    ("ViT-S/14", 70, 128),
]


def ours(encoder, precision: str, draws: int) -> tuple[float, str]:
    channels, side, _ = encoder.input_shape
    images = patterns(WAYS, side)[:, :channels]
    classifier = SmoothedClassifier(
        encoder, SIGMA, precision=precision, support_draws=0, progress=False
    )
    classifier.enroll(images, range(WAYS))
    rate = draws / seconds(partial(classifier.certify, images[:1], n=draws, max_samples=draws))
    return rate, f"{classifier.precision}, {classifier.engine}"


def onnx_runtime(encoder, draws: int) -> float:
    """A batch on each core, which is faster than its own threads, or else those."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    cores, best = torch.get_num_threads(), 0.0
    small, large = (1, 2) if draws <= 32 else (2, 8) if draws <= 1024 else (8, 32)
    for size, callers in ((small, cores), (large, cores), (large, 1)):
        batch, file = torch.rand(size, *encoder.input_shape), BytesIO()
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(encoder, (batch,), file, dynamo=False, input_names=["images"])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = cores // callers
        session = onnxruntime.InferenceSession(file.getvalue(), options)
        feeds = [{"images": batch.numpy()}] * max(draws // size // 4, cores)
        with ThreadPoolExecutor(callers) as pool:
            every = partial(pool.map, partial(session.run, None), feeds)
            best = max(best, size * len(feeds) / seconds(lambda run=every: list(run())))
    return best


def report(options: Options) -> None:
    rows = []
    for name, side, draws in options.among(SUBJECTS):
        encoder = load_encoder(name) if name in SHIPPED else discerning(side, name)
        peer, row = onnx_runtime(encoder, draws), [f"{name}, {side}"]
        for rate, how in (ours(encoder, precision, draws) for precision in ("float32", "auto")):
            row += [f"{rate:,.0f} ({rate / peer:.2f}×)", how]
        rows.append([*row, f"{peer:,.0f}"])
    headers = ["encoder, side", "`float32`", "ran in", "`auto`", "ran in", "ONNX Runtime"]
    show("Samples a second", headers, rows)

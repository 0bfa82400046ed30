"""Noisy samples a second, beside ART, a plain loop and the ceiling. All get the same encoder."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.speed import peers
from benchmarks.speed.subjects import SIGMA, WAYS, as_in_textbooks, encoder_named, patterns
from benchmarks.speed.timing import Options, in_a_new_process, seconds, show
from fewshot_cert import SmoothedClassifier


class Subject(NamedTuple):
    name: str
    side: int
    draws: int  # on a CPU; about a second's worth

    def encoder(self, device: str) -> nn.Module:
        return as_in_textbooks(encoder_named(self.name, self.side)).to(device).eval()


SUBJECTS = [
    Subject("Conv-4", 28, 4096),
    Subject("Conv-4", 84, 1000),
    Subject("Conv-4", 224, 128),
    Subject("ResNet-6", 84, 4096),
    Subject("ResNet-12", 84, 64),
    Subject("ResNet-18", 224, 64),
    Subject("ViT-S/14", 112, 64),
]
_GPU_DRAWS = 100  # times as many


def ours(subject: Subject, device: str, precision: str | None = None, compiled=False) -> float:
    encoder, images = subject.encoder(device), patterns(WAYS, subject.side)
    encoder = torch.compile(encoder) if compiled else encoder
    classifier = SmoothedClassifier(encoder, SIGMA, precision=precision, progress=False)
    classifier.enroll(images, range(WAYS))
    n = subject.draws * (1 if device == "cpu" else _GPU_DRAWS)
    return n / seconds(partial(classifier.certify, images[:1], n=n, max_samples=n))


def art(subject: Subject, device: str) -> dict[int, float]:
    encoder, query = subject.encoder(device), patterns(1, subject.side)
    head = nn.Linear(encoder(query.to(device)).shape[1], WAYS)
    peer = peers.art_classifier(encoder, head, query.shape[1:], device)

    def rate(batch_size: int) -> float:
        n = _whole_batches(subject, device, batch_size)
        return (n + peer.sample_size) / seconds(partial(peer.certify, query.numpy(), n, batch_size))

    return {size: rate(size) for size in (peers.ART_BATCH, *_other_batches(subject, device))}


def loop(subject: Subject, device: str) -> dict[int, float]:
    encoder, query = subject.encoder(device), patterns(1, subject.side).to(device)

    def rate(batch_size: int) -> float:
        n = _whole_batches(subject, device, batch_size)
        return n / seconds(partial(peers.eager_sampling, encoder, query, n, batch_size))

    return {size: rate(size) for size in (peers.LOOP_BATCH, *_other_batches(subject, device))}


def matrix_product_rate(device: str, dtype: torch.dtype = torch.float32) -> float:
    """Floating-point operations a second."""
    side = 2048 if device == "cpu" else 8192
    matrix = torch.rand(side, side, device=device, dtype=dtype)
    return 2 * side**3 / seconds(lambda: matrix @ matrix)


def operations(subject: Subject) -> int:
    """Of one sample, with direct convolution."""
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        subject.encoder("cpu")(patterns(1, subject.side))
    return counter.get_total_flops()


def report(options: Options) -> None:
    subjects, device = options.among(SUBJECTS), options.device
    mine, arts, loops = (
        in_a_new_process(_each, contender, subjects, device) for contender in (ours, art, loop)
    )
    rate = matrix_product_rate(device)
    rows = [
        [
            f"{subject.name}, {subject.side}",
            f"{own:,.0f}",
            *_beside(own, by_art, peers.ART_BATCH),
            *_beside(own, by_loop, peers.LOOP_BATCH),
            f"{own * operations(subject) / rate:.0%}",
        ]
        for subject, own, by_art, by_loop in zip(subjects, mine, arts, loops, strict=True)
    ]
    headers = ["encoder, side", "ours", "ART", "ART, best batch", "loop", "loop, best batch"]
    title = f"Samples a second in float32; matrix products reach {rate / 1e9:,.0f} GFLOP/s"
    show(title, [*headers, "of the ceiling"], rows)
    if device != "cpu":
        _report_half_precision(subjects, device, matrix_product_rate(device, torch.half), loops)


def _report_half_precision(
    subjects: Sequence[Subject], device: str, rate: float, loops: list[dict[int, float]]
) -> None:
    rows = []
    for subject, by_loop in zip(subjects, loops, strict=True):
        for compiled in (False, True):
            own = ours(subject, device, "auto", compiled)
            name = f"{subject.name}, {subject.side}{', compiled' * compiled}"
            ceiling = f"{own * operations(subject) / rate:.0%}"
            rows.append([name, f"{own:,.0f}", f"{own / max(by_loop.values()):.1f}×", ceiling])
    title = f"With precision=auto; matrix products reach {rate / 1e9:,.0f} GFLOP/s"
    show(title, ["encoder, side", "ours", "÷ the loop at its best", "of the ceiling"], rows)


def _each(contender: Callable, subjects: Sequence[Subject], device: str) -> list:
    return [contender(subject, device) for subject in subjects]


def _other_batches(subject: Subject, device: str) -> tuple[int, ...]:
    if device != "cpu":
        return (256, 1024) if subject.draws > 128 else (256,)
    return (16, 64) if subject.draws > 1000 else (2, 8)


def _whole_batches(subject: Subject, device: str, batch_size: int) -> int:
    """Peers are slower, so they draw fewer."""
    draws = subject.draws // 4 if device == "cpu" else 4 * subject.draws
    return max(draws // batch_size, 1) * batch_size


def _beside(own: float, rates: dict[int, float], default: int) -> list[str]:
    best = max(rates, key=rates.__getitem__)
    return [
        f"{rates[default]:,.0f} ({own / rates[default]:.1f}×)",
        f"{rates[best]:,.0f} at {best} ({own / rates[best]:.1f}×)",
    ]

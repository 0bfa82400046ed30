"""Encoders as users write them, to be named by `_target_`."""

import os
import signal

from torch import nn
from torch.nn import functional

from fewshot_cert.smoothing.certifiers.median import Median


class Small(nn.Module):
    """Expects [−1, 1], and flattens with `view`, as much published code does."""

    def __init__(self, channels=1, width=8):
        super().__init__()
        self.maps = nn.Sequential(nn.Conv2d(channels, width, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(2))

    def forward(self, images):
        return self.maps(2 * images - 1).view(len(images), -1)


def batch_dependent():
    return nn.Sequential(nn.BatchNorm2d(1, track_running_stats=False), nn.Flatten())


def killed_at(width):
    if width == 13:
        os.kill(os.getpid(), signal.SIGKILL)
    return Small(width=width)


def with_a_lambda():
    encoder = Small()
    encoder.describe = lambda: "small"
    return encoder


def scaled_means(embeddings, classes, scale=1):
    shares = functional.normalize(functional.one_hot(classes).T.to(embeddings), p=1)
    return scale * shares @ embeddings, embeddings.new_zeros(len(shares))


def smoothed_labels(scores, targets):
    return functional.cross_entropy(scores.logits.mean(dim=0), targets, label_smoothing=0.2)


class Halved(Median):
    bound = "halved"

    def radius(self, draws, winner, spending):
        return super().radius(draws, winner, spending) / 2

"""Small encoders and classifiers that many tests use."""

import torch
from torch import nn
from torch.nn import functional
from torch.optim.swa_utils import update_bn

from fewshot_cert import Certificate, SmoothedClassifier
from fewshot_cert.encoders.networks import Conv4
from fewshot_cert.protocol.protocol import Record
from fewshot_cert.smoothing.scheduler import Case, schedule

SIGMA = 0.1


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, images):
        return self.function(images)


def centred():
    return Function(lambda images: images.flatten(1) - 0.5)


def corners(classes=3):
    """One (1, 2, 3) image a class, each bright in a pixel of its own."""
    return (0.4 + 0.5 * torch.eye(6)[:classes]).reshape(classes, 1, 2, 3)


def enrolled(encoder=None, **options):
    options = options if "bound" in options else {"rule": "mean"} | options
    classifier = SmoothedClassifier(centred() if encoder is None else encoder, SIGMA, **options)
    classifier.enroll(corners(), ["a", "b", "c"])
    return classifier


def random_classifier(wrap=lambda encoder: encoder, **options):
    """An untrained Conv-4 with three smooth 16×16 patterns enrolled, and those patterns."""
    options = options if "bound" in options else {"rule": "mean"} | options
    torch.manual_seed(0)
    images = functional.interpolate(torch.rand(3, 3, 4, 4), 16, mode="bilinear")
    encoder = Conv4(channels=3, image_size=16)
    update_bn([images.repeat(8, 1, 1, 1) + SIGMA * torch.randn(24, 3, 16, 16)], encoder)
    classifier = SmoothedClassifier(wrap(encoder), SIGMA, **options)
    classifier.enroll(images, range(3))
    return classifier, images


def between(share):
    """A query that is `share` of the way from class a to class b."""
    return torch.lerp(corners()[0], corners()[1], share)[None]


def record(episode, prediction, radius, *, label="a", image=None, samples=100):
    certificate = Certificate(prediction, radius, samples, "mean", "quantile", 0.25, 1e-3, "e", "h")
    return Record(
        episode, image or f"{episode}-{radius}.png", label, certificate, plain_prediction=label
    )


def answer(questions, sampler, image, *, seed):
    """One certificate for each question about one image, all from the same draws."""
    ((_, found),) = schedule([Case(None, questions, sampler.noisy(image, seed=seed))], sampler)
    return [q.certificate(f, sampler) for q, f in zip(questions, found, strict=True)]

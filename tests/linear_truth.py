"""Queries of the toy linear encoder, whose nearest image with another label is known.

Swapping two pixels swaps their classes. So under every rule, class a ends where pixel 0 stops
being the brightest of the first three.
"""

import math

import torch

from fewshot_cert.evaluation.tasks import Task
from tests.toys import between, enrolled

RULES = ("mean", "median", "vote")


def distance_to_boundary(image):
    pixels = image.flatten()
    return (pixels[0] - pixels[1:3].max()).item() / math.sqrt(2)


def task(shares, *, episode=0, labels=None, **options):
    """Queries that are these shares of the way from class a to class b."""
    images = torch.cat([between(share) for share in shares])
    names = [f"$query_{{{index}.png" for index in range(len(shares))]
    classifier = enrolled(**options or {"rule": "median"})
    return Task(classifier, images, labels or ["a"] * len(shares), episode=episode, names=names)

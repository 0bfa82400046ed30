import json
import subprocess
import sys
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from torch import nn

from fewshot_cert import SmoothedClassifier
from fewshot_cert.encoders.networks import Conv4
from tests.toys import SIGMA, Function, between, centred, corners, enrolled


def test_enrolling_in_steps_equals_enrolling_at_once():
    images, labels = torch.cat([corners(), between(0.1)]), ["a", 7, "7", "a"]
    at_once, in_steps = (SmoothedClassifier(centred(), SIGMA) for _ in range(2))
    at_once.enroll(images, labels)
    in_steps.enroll(images[:2], labels[:2])
    in_steps.predict(images)
    in_steps.enroll(images[2:], labels[2:])
    assert in_steps.certify(images, seed=0) == at_once.certify(images, seed=0)
    assert in_steps.predict(images, seed=0) == labels


def test_enrolling_embeds_only_the_new_images():
    seen = []
    classifier = enrolled(Function(lambda images: seen.append(len(images)) or images.flatten(1)))
    seen.clear()
    classifier.enroll(between(0.1), ["a"])
    classifier.remove("b")
    assert (classifier.linear_head().labels, seen) == (("a", "c"), [1])


@pytest.mark.parametrize("head", ["prototype", "ridge"])
def test_a_removed_class_leaves_no_trace(head):
    never, removed = SmoothedClassifier(centred(), SIGMA, head=head), enrolled(head=head, rule=None)
    never.enroll(corners()[[0, 2]], ["a", "c"])
    removed.predict(corners())
    removed.remove("b")
    assert removed.certify(corners(), n=100, seed=0) == never.certify(corners(), n=100, seed=0)


@pytest.mark.parametrize("labels", [torch.tensor([5, 3, 9]), np.array([5, 3, 9])])
def test_array_labels_come_back_as_plain_ints(labels):
    classifier = SmoothedClassifier(centred(), SIGMA)
    classifier.enroll(corners().numpy(), labels)
    assert json.dumps(classifier.predict(corners())) == "[5, 3, 9]"


def test_a_fitted_last_layer_is_used_as_given_and_cannot_enrol():
    classifier = SmoothedClassifier.from_linear(centred(), torch.eye(6)[:2], [0, 0.9], SIGMA)
    assert classifier.predict(between(0.3), seed=0) == [1]
    with pytest.raises(ValueError, match="can't enrol"):
        classifier.enroll(corners(1), [0])


def test_uint8_images_are_scaled():
    pixels = (255 * between(0.3)).to(torch.uint8)
    assert enrolled().certify(pixels, seed=0) == enrolled().certify(pixels / 255, seed=0)


def test_an_empty_batch_gives_no_certificates():
    assert enrolled().certify(corners()[:0]) == []


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"rule": None}, ("median", "median")),
        ({"rule": "mean"}, ("mean", "quantile")),
        ({"rule": "median"}, ("median", "median")),
        ({"bound": "cohen"}, ("vote", "cohen")),
        ({"rule": "mean", "bound": "probit"}, ("mean", "probit")),
    ],
)
def test_a_certificate_says_what_it_is_about(options, expected):
    (certificate,) = enrolled(**options).certify(corners(1), n=200, max_samples=200, alpha=0.01)
    assert (certificate.rule, certificate.bound) == expected
    assert (certificate.sigma, certificate.alpha, certificate.samples) == (SIGMA, 0.01, 200)
    assert json.loads(certificate.to_json()) == asdict(certificate) | {"outcome": "class"}


def test_a_certificate_prints_a_radius_that_is_not_rounded_up():
    (certificate,) = enrolled().certify(corners(1))
    assert str(replace(certificate, radius=0.12349)).startswith("'a' within ℓ2 radius 0.1234 (mean")
    assert str(replace(certificate, label=None)).startswith("abstain")
    assert "Infinity" not in replace(certificate, radius=float("inf")).to_json()


def test_fingerprints_follow_the_encoder_and_the_head():
    def fingerprints(encoder, **options):
        (certificate,) = enrolled(encoder, **options).certify(corners(1), n=1)
        return certificate.encoder_fingerprint, certificate.head_fingerprint

    encoder = nn.Sequential(nn.Flatten(), nn.Linear(6, 4))
    first, other_head = fingerprints(encoder), fingerprints(encoder, head="ridge")
    assert fingerprints(encoder.eval()) == first
    assert (other_head[0] == first[0], other_head[1] == first[1]) == (True, False)
    encoder[1].weight.data[0, 0] += 1e-3
    assert fingerprints(encoder)[0] != first[0]


def only_one_class():
    classifier = SmoothedClassifier(centred(), SIGMA)
    classifier.enroll(corners(), ["a"] * 3)
    return classifier


def rarely_nan(images):
    return torch.where(images[:, :1, 0, 0] > 1.2, torch.nan, images.flatten(1))


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: SmoothedClassifier(centred(), 0), "`sigma` should be"),
        (lambda: SmoothedClassifier(centred(), -1.0), "`sigma` should be"),
        (lambda: SmoothedClassifier(centred(), float("nan")), "`sigma` should be"),
        (lambda: SmoothedClassifier(torch.flatten, 1), "must be an nn.Module"),
        (lambda: enrolled(rule="mode"), "unknown rule 'mode'"),
        (lambda: enrolled(bound="best"), "unknown bound 'best'"),
        (lambda: enrolled(head="svm"), "unknown head 'svm'"),
        (lambda: enrolled(rule="median", bound="probit"), "says nothing about the median rule"),
        (lambda: enrolled(batch_size=0), "`batch_size`"),
        (lambda: enrolled().certify(corners(), alpha=0), "`alpha` should"),
        (lambda: enrolled().predict(corners(), alpha=1), "`alpha` should"),
        (lambda: enrolled().certify(corners(), n=0), "`n` should"),
        (lambda: enrolled().certify(corners(), n=100, radius=0.1), "not both"),
        (lambda: enrolled().certify(corners(), n=100, max_samples=50), "is below `n`"),
        (lambda: enrolled().certify(corners(), radius=[]), "`radius` should"),
        (lambda: enrolled().certify(corners(), radius=-0.1), "`radius` should"),
        (lambda: enrolled().certify(corners(), seed="x"), "`seed` should"),
        (lambda: enrolled().certify(corners() * 255), r"lie in \[0, 1\]"),
        (lambda: enrolled().certify(corners() - 0.5), r"lie in \[0, 1\]"),
        (lambda: enrolled().certify(corners() * torch.nan), "must be finite"),
        (lambda: enrolled().certify(corners().long()), "must be uint8, or floats"),
        (lambda: enrolled().certify(corners()[0]), "for one image"),
        (lambda: enrolled().certify(corners().repeat(1, 3, 1, 1)), r"takes \(1, 2, 3\)"),
        (lambda: enrolled().certify(corners().transpose(2, 3)), r"takes \(1, 2, 3\)"),
        (lambda: enrolled(Conv4(channels=3, image_size=16)), r"takes \(3, 16, 16\)"),
        (lambda: enrolled(nn.Conv2d(3, 4, 1)), r"can't take images of shape \(1, 2, 3\)"),
        (lambda: enrolled(Function(lambda x: x.sum())), "one vector an image"),
        (lambda: enrolled().enroll(corners(), ["a"]), "3 images need as many labels"),
        (lambda: enrolled().enroll(corners(), "abc"), "labels must be a list"),
        (lambda: enrolled().enroll(corners(), [0.5, 1, None]), "must be a str or an int"),
        (lambda: enrolled().remove("d"), "no class 'd' to remove"),
        (lambda: enrolled().certify(corners(), n=10**7 + 1), "`n` is 10,000,001, past the limit"),
        (lambda: enrolled().predict(corners(), max_samples=10**12), "past the limit"),
        (lambda: enrolled(bound="paper").certify(corners(), n=1, max_samples=10**8), "raise `n`"),
        (lambda: enrolled().certify(torch.zeros(1, 1, 1025, 1024)), "limit of 1024×1024"),
        (lambda: enrolled().enroll(corners(1).expand(10**5, 1, 2, 3), range(10**5)), "100,003 cl"),
        (
            lambda: SmoothedClassifier.from_prototypes(centred(), torch.rand(200, 6), 1).certify(
                corners(), n=10**7
            ),
            "lower `n` to 5,000,000",
        ),
        (lambda: only_one_class().certify(corners()), "at least two classes"),
        (lambda: SmoothedClassifier(centred(), 1).predict(corners()), "at least two classes"),
        (lambda: SmoothedClassifier.from_prototypes(centred(), torch.eye(1), 1), "two classes"),
        (
            lambda: SmoothedClassifier.from_prototypes(centred(), torch.eye(2), 1).predict(
                corners()
            ),
            "dimension 6, but the prototypes have dimension 2",
        ),
        (lambda: enrolled(Function(lambda x: x.flatten(1) / 0)), "non-finite"),
        (lambda: enrolled(Function(rarely_nan)).certify(corners(), n=5000, seed=0), "non-finite"),
    ],
)
def test_refusals_give_their_reason(call, reason):
    with pytest.raises(ValueError, match=reason):
        call()


def test_importing_the_package_loads_no_training_stack():
    heavy = {"pytorch_lightning", "hydra", "wandb", "matplotlib", "torchmetrics"}
    code = f"import sys; from fewshot_cert import *; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


def test_given_prototypes_may_be_named():
    named = SmoothedClassifier.from_prototypes(centred(), torch.eye(6)[:2], 0.1, ["x", "y"])
    assert named.predict(corners(2), seed=0) == ["x", "y"]
    with pytest.raises(ValueError, match="2 classes need as many different labels"):
        SmoothedClassifier.from_prototypes(centred(), torch.eye(6)[:2], 0.1, ["x", "x"])

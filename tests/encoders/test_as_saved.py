"""Models as people save, wrap and export them: each works, or is refused with the way out."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from fewshot_cert import InputError, SmoothedClassifier, pretrained_encoder
from fewshot_cert.encoders.architectures import encoder_fingerprint
from fewshot_cert.encoders.checkpoint import load_weights
from fewshot_cert.encoders.weights import fill
from tests.backbones import FAMILIES, tiny_backbone
from tests.toys import Function, between, corners, enrolled

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
IMAGES = torch.stack([torch.full((3, 8, 8), 0.1), torch.full((3, 8, 8), 0.9)])


def network(seed=0):
    torch.manual_seed(seed)
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers).eval()


def answer(encoder, images=IMAGES):
    classifier = SmoothedClassifier(encoder, 0.25)
    classifier.enroll(images, ["dark", "light"])
    return classifier.certify(images[1:], n=50, max_samples=50, seed=0)[0]


def exported(**options):
    return torch.export.export(network(), (IMAGES,), **options)


def prefixed(prefix, weights):
    return {prefix + name: weight for name, weight in weights.items()}


@pytest.mark.parametrize(
    "stored",
    [
        lambda w: {"epoch": 9, "state_dict": prefixed("module.", w)},
        lambda w: {"teacher": w, "optimizer": {"state": {0: {"step": torch.ones(())}}}},
        lambda w: {"state_dict": prefixed("model._orig_mod.", w) | {"head.bias": torch.ones(2)}},
        lambda w: {"model": w, "best": w},
    ],
)
def test_weights_are_found_under_any_key(tmp_path, stored):
    torch.save(stored(network().state_dict()), tmp_path / "weights")
    load_weights(other := network(1), tmp_path / "weights")
    assert other(IMAGES).equal(network()(IMAGES))


@pytest.mark.parametrize(
    ("save", "reason"),
    [
        (
            lambda p: torch.save(
                {"student": network(1).state_dict(), "teacher": network().state_dict()}, p
            ),
            "'student' and 'teacher'",
        ),
        (lambda p: torch.save({"teacher": nn.Linear(1, 1).state_dict()}, p), "'teacher.weight'"),
        (lambda p: torch.save(network(), p), "save only its state_dict"),
        (lambda p: torch.save([1], p), "save only its state_dict"),
        (lambda p: torch.save({}, p, _use_new_zipfile_serialization=False), "save it again"),
        (lambda p: torch.jit.script(network()).save(p), "encoder._target_"),
        (lambda p: torch.export.save(exported(), p), "encoder._target_"),
        (lambda p: p.write_text("version https://git-lfs"), "git lfs pull"),
        (lambda p: p.touch(), "damaged"),
    ],
)
def test_other_files_are_refused_with_the_way_out(tmp_path, save, reason):
    save(tmp_path / "model.pt2")
    with pytest.raises(InputError, match=reason):
        load_weights(network(), tmp_path / "model.pt2")


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.DataParallel(network()),
        lambda: torch.jit.script(network()),
        lambda: torch.jit.freeze(torch.jit.trace(network(), IMAGES)),
        lambda: torch.fx.symbolic_trace(network()),
        lambda: exported(dynamic_shapes=({0: torch.export.Dim.AUTO},)).module(),
        lambda: network().double().train(),
    ],
)
def test_a_wrapped_or_exported_module_gets_its_originals_certificate(make):
    found, expected = answer(make()), answer(network())
    assert (found.label, found.radius) == (expected.label, expected.radius)


def fixed_size(images):
    assert images.shape[-1] == 224, "224 needed"


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (exported, r"its `.module\(\)`"),
        (lambda: exported().module(), "a batch size that is free"),
        (lambda: nn.Flatten, "an instance"),
        (lambda: "model.pt", "load_encoder"),
        (lambda: network().state_dict(), "load these weights"),
        (lambda: torch.flatten, "`forward` of a module"),
        (lambda: network().to("meta"), "no values yet"),
        (lambda: nn.LazyConv2d(2, 1), "no values yet"),
        (lambda: Function(fixed_size), "224 needed"),
        (lambda: Function(lambda images: {"pooled": images}), "the embeddings alone"),
    ],
)
def test_what_cannot_be_certified_is_refused_with_the_way_out(make, reason):
    with pytest.raises(InputError, match=reason):
        answer(make())


def test_arrays_as_people_hand_them_over():
    images, expected = IMAGES.numpy(), answer(network())
    for same in (images[:, ::-1], images.astype(">f4"), list(images)):
        assert answer(network(), same) == expected
    with pytest.raises(InputError, match="channels last"):
        answer(nn.Flatten(), np.zeros((2, 16, 16, 3), np.uint8))


def test_weights_in_a_foreign_object_show_in_the_fingerprint():
    def hidden(seed):
        inner = network(seed)
        return answer(Function(lambda images: inner(images))).encoder_fingerprint

    assert hidden(0) == hidden(0) != hidden(1)


@pytest.mark.parametrize(
    ("family", "changes"),
    [*((name, {}) for name in FAMILIES), ("dinov2", {"use_swiglu_ffn": True})],
)
def test_the_names_of_early_transformers_releases_fit(tmp_path, monkeypatch, family, changes):
    """`save_pretrained` writes those names under every release."""
    monkeypatch.setitem(FAMILIES, family, FAMILIES[family] | changes)
    tiny_backbone(tmp_path, family)
    encoder, other = (pretrained_encoder(tmp_path, image_size=16) for _ in range(2))
    for weight in other.parameters():
        weight.data.zero_()
    early = {
        k: v for k, v in load_file(tmp_path / "model.safetensors").items() if "pooler." not in k
    }
    fill(other.network, early, source="early")
    assert encoder_fingerprint(other) == encoder_fingerprint(encoder)


@pytest.mark.parametrize("strength", [1e-2, 1e-5])
def test_a_faint_dependence_on_batch_mates_is_refused(strength):
    leaking = Function(lambda images: (images - 0.5 + strength * images.mean(0)).flatten(1))
    with pytest.raises(InputError, match="other images in its batch"):
        enrolled(leaking)


def test_a_dependence_that_shows_only_in_large_batches_is_refused():
    def embed(images):
        return (images - 0.5 + 1e-5 * (len(images) > 8) * images.mean(0)).flatten(1)

    with pytest.raises(InputError, match="other images in its batch"):
        enrolled(Function(embed))


@pytest.mark.parametrize("bound", ["median", "cohen", "quantile"])
@pytest.mark.parametrize(("margin", "label"), [(3e-5, None), (0.3, 0)])
def test_a_margin_within_the_guards_tolerance_is_an_abstention(bound, margin, label):
    steady = Function(lambda images: torch.tensor([margin, 1]).expand(len(images), 2))
    prototypes = torch.tensor([[1.0, 0], [-1, 0]])
    classifier = SmoothedClassifier.from_prototypes(steady, prototypes, 0.25, bound=bound)
    assert classifier.certify(between(0), n=200)[0].label == label
    assert classifier.predict(corners(1), max_samples=200) == [label]

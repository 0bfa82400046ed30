"""The way that `photos` is made, shipped and used, on a tiny backbone."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import constants
from PIL import Image
from torch.nn import functional

from fewshot_cert import InputError, SmoothedClassifier, load_encoder, pretrained_encoder
from fewshot_cert.encoders import shipped
from fewshot_cert.encoders.checkpoint import ADAPTER, read_checkpoint, write_adapter
from fewshot_cert.encoders.tensor_files import read_tensor_file
from fewshot_cert.training.views import Views
from tests.backbones import tiny_backbone
from tests.commands import run, summary, table
from tests.loopback import serving

MODEL, REVISION = "tests/tiny", "a" * 40
COLOURS = {"grass": (40, 160, 40), "rose": (220, 30, 60), "sky": (90, 150, 250)}
CALL = {"n": 40, "max_samples": 40, "seed": 0}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("adapted"), np.random.default_rng(0)
    tiny_backbone(folder / "backbone", "dinov2")
    for name, colour in COLOURS.items():
        (folder / "photos" / name).mkdir(parents=True)
        for number in range(3):
            pixels = (colour + rng.normal(0, 12, (3, 4, 3))).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).resize((40, 30)).save(folder / f"photos/{name}/{number}.png")
    run(
        "train",
        *("experiment=adapt", f"images={folder / 'photos'}", f"output_dir={folder / 'run'}"),
        *(f"encoder.model={folder / 'backbone'}", "image_size=16", "method.denoiser=4"),
        *("sigma=0.2", "train_episodes=50", "trainer.max_epochs=2", "validation.episodes=1"),
        *("logger=csv", "trainer.enable_progress_bar=false"),
    )
    factors = read_tensor_file(folder / "run/last.ckpt").under(ADAPTER)
    write_adapter(
        folder / "small", read_checkpoint(folder / "run/last.ckpt"), factors, backbone=MODEL
    )
    return folder


@pytest.fixture(autouse=True)
def _pinned(made, monkeypatch, tmp_path):
    digest = hashlib.sha256((made / "backbone/model.safetensors").read_bytes()).hexdigest()
    monkeypatch.setitem(shipped.PINNED, MODEL, shipped.Pin(REVISION, digest))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.chdir(made)


def from_folder(**options):
    return SmoothedClassifier.from_folder("photos", "small", backbone="backbone", **options)


def test_adapting_steadies_the_embedding_and_certifies_as_it_goes(made):
    frozen = pretrained_encoder("backbone", image_size=16)
    generator = torch.Generator().manual_seed(0)
    clean = functional.interpolate(
        torch.rand(64, 3, 2, 2, generator=generator), 16, mode="bilinear"
    )
    noisy = clean + 0.4 * torch.randn(clean.shape, generator=generator)
    before, after = (
        1 - functional.cosine_similarity(encoder(noisy), frozen(clean)).mean()
        for encoder in (frozen, load_encoder("run/last.ckpt"))
    )
    assert after < 0.7 * before
    assert sum(bool(row["val/mean_radius"]) for row in table(made / "run/logs/metrics.csv")) == 2


def test_the_small_file_and_its_backbone_give_the_trained_encoder():
    images = torch.rand(4, 3, 16, 16)
    whole, joined = load_encoder("run/last.ckpt"), load_encoder("small", backbone="backbone")
    torch.testing.assert_close(joined(images), whole(images), atol=2e-3, rtol=0)
    assert not read_tensor_file("small").under("encoder.network")


def test_the_backbone_is_downloaded_once_at_its_revision_and_checked(monkeypatch):
    content, asked = Path("backbone/model.safetensors").read_bytes(), []

    def respond(request):
        asked.append(request.path)
        return 200, {"X-Repo-Commit": REVISION, "ETag": '"weights"'}, content

    with serving(respond) as address:
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        load_encoder("small")
    assert f"/{MODEL}/resolve/{REVISION}/model.safetensors" in asked
    load_encoder("small")  # with the server gone
    (cached,) = Path(constants.HF_HUB_CACHE).rglob("model.safetensors")
    cached.write_bytes(content[:-1] + b"\1")
    with pytest.raises(InputError, match="wrong checksum"):
        load_encoder("small")


def test_without_a_network_or_a_copy_the_message_says_how_to_get_one(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for options in ({}, {"backbone": "photos"}):
        with pytest.raises(InputError, match=f"save https://.*{REVISION}.*as `backbone`"):
            load_encoder("small", **options)


def test_the_files_defaults_apply_unless_others_are_given():
    def settings(c):
        return c.image_shape, c.sigma, c.head, c.support_draws, c.rule

    assert settings(from_folder()) == ((3, 16, 16), 0.2, "ridge", 8, "median")
    changed = from_folder(sigma=0.1, head="cosine", support_draws=0, rule="mean", image_size=24)
    assert settings(changed) == ((3, 24, 24), 0.1, "cosine", 0, "mean")


def test_paths_pil_images_bytes_and_arrays_give_the_same_certificates():
    classifier, path = from_folder(), Path("photos/rose/0.png")
    pixels = np.array(Image.open(path).resize((16, 16))).transpose(2, 0, 1)
    forms = str(path), [path], Image.open(path), path.read_bytes(), [pixels], pixels[None]
    first, *others = (classifier.certify(form, **CALL) for form in forms)
    assert first[0].label == "rose"
    assert all(replace(other, file_radius=first[0].file_radius) == first[0] for (other,) in others)
    assert classifier.predict([path, Image.open("photos/sky/1.png")]) == ["rose", "sky"]


def test_noisy_supports_depend_on_the_pixels_alone():
    paths, encoder = sorted(Path("photos").glob("*/0.png")), load_encoder("run/last.ckpt")
    heads = []
    for order, draws in ((paths, 8), (paths[::-1], 8), (paths, 0)):
        classifier = SmoothedClassifier(encoder, head="prototype", support_draws=draws)
        classifier.enroll(order, [path.parent.name for path in order])
        heads.append(classifier.linear_head().weights)
    torch.testing.assert_close(heads[0], heads[1].flip(0), atol=1e-6, rtol=0)
    assert heads[0].norm(dim=1).max() < 0.9999 < heads[2].norm(dim=1).min()


def test_a_saved_classifier_needs_no_backbone_and_the_command_agrees(tmp_path):
    (classifier := from_folder()).save(tmp_path / "saved")
    (expected,) = classifier.certify("photos/sky/0.png", **CALL)
    assert SmoothedClassifier.load(tmp_path / "saved").certify("photos/sky/0.png", **CALL) == [
        expected
    ]
    given = ("checkpoint=small", "backbone=backbone", "support=photos", "images=photos/sky/0.png")
    run("certify", *given, *(f"{k}={v}" for k, v in CALL.items()), f"output_dir={tmp_path / 'run'}")
    (found,) = summary(tmp_path / "run")["certificates"]
    assert (found["prediction"], found["radius"]) == ("sky", expected.radius)


@pytest.mark.parametrize("channels", [1, 3])
def test_views_are_pictures_that_follow_their_seed(channels):
    photos = torch.rand(16, channels, 20, 20)
    first, again, other = (Views(12, torch.Generator().manual_seed(s))(photos) for s in (0, 0, 1))
    assert first.shape == (16, channels, 12, 12)
    assert 0 <= first.min() < first.max() <= 1
    assert first.equal(again)
    assert not first.equal(other)

import shutil

import pytest
import torch

from fewshot_cert import load_encoder
from fewshot_cert.encoders.checkpoint import read_checkpoint
from fewshot_cert.encoders.shipped import PINNED, SHIPPED
from fewshot_cert.encoders.tensor_files import read_tensor_file
from tests.commands import ROOT, SMALL_BUDGET, run, summary

FROM_SCRATCH = SHIPPED[1:]


def file_of(name):
    return ROOT / "pretrained" / f"{name}.safetensors"


@pytest.mark.parametrize("name", FROM_SCRATCH)
def test_a_shipped_file_is_small_and_says_what_it_is(name):
    checkpoint = read_checkpoint(file_of(name))
    settings, side = checkpoint.settings, checkpoint.architecture["image_size"]
    assert file_of(name).stat().st_size < 5e6
    assert settings["sigma"] == 0.25
    assert settings["data_root"] is settings["encoder"]["weights"] is None
    assert f"dataset={name}" in settings["command"]
    assert settings["terms"]
    images = torch.rand(2, checkpoint.architecture["channels"], side, side)
    assert load_encoder(name)(images).shape == (2, checkpoint.architecture["width"])


@pytest.mark.parametrize(("name", "least"), list(zip(FROM_SCRATCH, [0.4, 0.4, 0.8], strict=True)))
@pytest.mark.slow
def test_each_tells_printed_characters_apart(tmp_path, name, least):
    shape = "dataset=glyphs", "ways=5", "shots=5", "image_size=32", "episodes=8"
    run("certify", f"checkpoint={name}", *SMALL_BUDGET, *shape, f"output_dir={tmp_path}")
    assert summary(tmp_path)["plain_accuracy"]["value"] > least  # chance is 0.2


def test_a_users_file_comes_before_a_shipped_name_but_a_folder_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(file_of("omniglot"), "cifar_fs")
    (tmp_path / "mini_imagenet").mkdir()
    assert load_encoder("cifar_fs").input_shape == (1, 32, 32)
    assert load_encoder("mini_imagenet").input_shape == (3, 84, 84)


def test_photos_is_small_and_carries_its_defaults_and_its_terms():
    header = read_tensor_file(file_of("photos")).header
    settings = header["settings"]
    assert file_of("photos").stat().st_size < 5e6
    assert header["backbone"] in PINNED
    assert header["architecture"]["image_size"] == 224
    assert (settings["sigma"], settings["head"], settings["support_draws"]) == (0.25, "ridge", 8)
    assert "experiment=adapt" in settings["command"]
    assert "CC BY 2.0" in settings["terms"]

import pytest
import torch

from fewshot_cert import load_encoder
from fewshot_cert.encoders.checkpoint import read_checkpoint
from tests.commands import ROOT, SMALL_BUDGET, run, summary

SHIPPED = [ROOT / "pretrained" / f"{name}.safetensors" for name in ("omniglot",)]


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_a_shipped_file_is_small_and_says_what_it_is(path):
    checkpoint = read_checkpoint(path)
    settings, side = checkpoint.settings, checkpoint.architecture["image_size"]
    assert path.stat().st_size < 5e6
    assert (settings["sigma"], settings["data_root"]) == (0.25, None)
    assert f"dataset={path.stem}" in settings["command"]
    assert settings["terms"]
    images = torch.rand(2, checkpoint.architecture["channels"], side, side)
    assert load_encoder(path)(images).shape == (2, checkpoint.architecture["width"])


def test_the_omniglot_encoder_tells_printed_characters_apart(tmp_path):
    shape = ("dataset=glyphs", "ways=5", "shots=5")
    run("certify", f"checkpoint={SHIPPED[0]}", *SMALL_BUDGET, *shape, f"output_dir={tmp_path}")
    assert summary(tmp_path)["plain_accuracy"]["value"] > 0.8

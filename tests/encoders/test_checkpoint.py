import os

import pytest
import torch
from torch import nn

from fewshot_cert import load_encoder
from fewshot_cert.encoders.architectures import OWN, build_encoder, describe
from fewshot_cert.encoders.checkpoint import stamp
from fewshot_cert.encoders.networks import Conv4
from fewshot_cert.encoders.resized import taking

ARCHITECTURE = {"name": "conv4", "channels": 3, "image_size": 16, "width": 512}


@pytest.fixture
def content():
    content = {"state_dict": build_encoder(ARCHITECTURE).state_dict(prefix="encoder.")}
    stamp(content, architecture=dict(ARCHITECTURE), settings={})
    return content


def saved(content, folder):
    torch.save(content, folder / "model.ckpt")
    return folder / "model.ckpt"


def test_a_loaded_encoder_is_differentiable_and_gives_unit_vectors(content, tmp_path):
    encoder = load_encoder(saved(content, tmp_path))
    torch.testing.assert_close(encoder.state_dict(prefix="encoder."), content["state_dict"])
    images = torch.rand(2, 3, 16, 16, requires_grad=True)
    embeddings = encoder(images)
    embeddings[0, 0].backward()
    assert not encoder.training
    assert embeddings.shape == (2, 512)
    torch.testing.assert_close(embeddings.norm(dim=1), torch.ones(2))
    assert images.grad.abs().sum() > 0


def test_a_checkpoint_of_a_compiled_run_loads_eagerly(content, tmp_path):
    plain = content["state_dict"]
    content["state_dict"] = {k.replace(".", "._orig_mod.", 1): v for k, v in plain.items()}
    encoder = load_encoder(saved(content, tmp_path))
    torch.testing.assert_close(encoder.state_dict(prefix="encoder."), plain)


def test_resnet12_has_the_size_that_the_literature_gives():
    encoder = build_encoder({"name": "resnet12", "channels": 3, "image_size": 84})
    assert sum(weight.numel() for weight in encoder.parameters()) == 12_424_320
    assert encoder(torch.rand(1, 3, 84, 84)).shape == (1, 640)


def test_loading_runs_no_code(content, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(ValueError, match="holds more than weights"):
        load_encoder(saved(content | {"extra": Trap()}, tmp_path))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("keep", [0, 3, 5000, -100])
def test_a_truncated_file_is_refused(content, tmp_path, keep):
    path = saved(content, tmp_path)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(ValueError, match="is damaged"):
        load_encoder(path)


def test_other_files_are_refused_with_the_reason(content, tmp_path):
    with pytest.raises(ValueError, match="is not a file"):
        load_encoder(tmp_path)
    with pytest.raises(ValueError, match="not a checkpoint that fewshot_cert wrote"):
        load_encoder(saved(content["state_dict"], tmp_path))
    content["fewshot_cert"]["architecture"]["width"] = 8
    with pytest.raises(ValueError, match="don't fit"):
        load_encoder(saved(content, tmp_path))
    content["fewshot_cert"]["format"] += 1
    with pytest.raises(ValueError, match="upgrade fewshot_cert"):
        load_encoder(saved(content, tmp_path))


def test_a_look_alike_layer_or_a_hooked_wrapper_is_not_taken_for_ours():
    class Conv2d(nn.Conv2d):
        __qualname__ = "Conv2d"

    swapped, hooked = (taking(Conv4(channels=1, image_size=16), 20) for _ in range(2))
    assert describe(swapped)["name"] == "resized"
    swapped.encoder.blocks[0][0].__class__ = Conv2d
    hooked.register_forward_pre_hook(lambda *_: None)
    assert describe(swapped)["name"] == describe(hooked)["name"] == OWN

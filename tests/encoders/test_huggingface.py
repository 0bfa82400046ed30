"""Tiny models of each family, in folders laid out as the hub's are."""

import json

import pytest
import torch
from torch.nn import functional

from fewshot_cert import InputError, SmoothedClassifier, load_encoder
from fewshot_cert.encoders.checkpoint import write_checkpoint
from fewshot_cert.encoders.huggingface import pretrained_encoder
from fewshot_cert.encoders.tensor_files import read_tensor_file, write_tensor_file
from fewshot_cert.inference.encoder import InferenceEncoder
from tests.backbones import FAMILIES, IMAGENET, SIGNED, tiny_backbone

IMAGES = torch.rand(3, 3, 16, 16, generator=torch.Generator().manual_seed(0)).round()


@pytest.mark.parametrize("statistics", [IMAGENET, SIGNED], ids=["ImageNet", "signed"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_backbone_normalises_pixels_as_its_model_expects(tmp_path, family, statistics):
    network = tiny_backbone(tmp_path, family, statistics)
    mean, std = (torch.tensor(values)[:, None, None] for values in statistics.values())
    output = network((IMAGES - mean) / std)
    expected = output.last_hidden_state[:, 0] if family == "vit" else output.pooler_output
    embeddings = pretrained_encoder(tmp_path, image_size=16)(IMAGES)
    torch.testing.assert_close(embeddings, functional.normalize(expected.flatten(1)))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_saved_backbone_needs_no_model_folder(tmp_path, family):
    tiny_backbone(tmp_path / "model", family)
    encoder = pretrained_encoder(tmp_path / "model", image_size=16, channels=1, resolution=24)
    (tmp_path / "model").rename(tmp_path / "gone")
    classifier = SmoothedClassifier(encoder, 0.05, rule="median")
    classifier.enroll(grey := IMAGES[:, :1], range(3))
    classifier.save(tmp_path / "saved")
    loaded = SmoothedClassifier.load(tmp_path / "saved")
    call = {"n": 40, "max_samples": 40, "seed": 0}
    assert loaded.certify(grey, **call) == classifier.certify(grey, **call)
    assert classifier.predict(grey, seed=0) == [0, 1, 2]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_backbone_runs_in_lanes(tmp_path, family):
    tiny_backbone(tmp_path, family)
    encoder = InferenceEncoder(pretrained_encoder(tmp_path, image_size=16, resolution=24))
    encoder.prepare(IMAGES[0], 0.25)
    assert encoder._routes[IMAGES.shape[1:]].form.thread_batch


def test_images_are_resized_to_whole_patches_and_batches_shrink_with_the_resolution(tmp_path):
    tiny_backbone(tmp_path, "dinov2")
    assert pretrained_encoder(tmp_path, image_size=18).architecture["resolution"] == 24
    large = InferenceEncoder(pretrained_encoder(tmp_path, image_size=16, resolution=224))
    large.prepare(IMAGES[0], 0.25)
    assert large.batch_size(IMAGES.shape[1:]) == 2
    with pytest.raises(InputError, match="multiple of the backbone's patch size, 8"):
        pretrained_encoder(tmp_path, image_size=16, resolution=20)


def test_a_file_cannot_choose_code_or_a_size_through_the_models_config(tmp_path):
    tiny_backbone(tmp_path, "dinov2")
    encoder = pretrained_encoder(tmp_path, image_size=16)
    write_checkpoint(tmp_path / "saved", encoder)

    def loaded_with(**changes):
        file = read_tensor_file(tmp_path / "saved")
        file.header["architecture"]["config"] |= changes
        write_tensor_file(tmp_path / "changed", file.tensors, file.header)
        return load_encoder(tmp_path / "changed")

    ignored = loaded_with(auto_map={"AutoModel": "trap.Trap"}, attn_implementation="trap")
    assert torch.equal(ignored(IMAGES), encoder(IMAGES))
    for change in ({"model_type": "timm_wrapper"}, {"num_hidden_layers": 10**9}):
        with pytest.raises(InputError, match=f"impossible settings.*{next(iter(change))}"):
            loaded_with(**change)


def test_a_model_that_cannot_be_used_is_refused_with_the_way_out(tmp_path):
    tiny_backbone(tmp_path, "dinov2")
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="can't load the model"):
        pretrained_encoder(tmp_path, image_size=16)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(InputError, match=r"not a supported backbone.*class of your own"):
        pretrained_encoder(tmp_path, image_size=16)

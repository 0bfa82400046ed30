import pytest
import torch

from fewshot_cert import SmoothedClassifier
from fewshot_cert.encoders.networks import Conv4
from tests.toys import random_classifier


def test_half_precision_is_another_classifier_that_is_saved_as_such(tmp_path):
    (full, queries), (half, _) = random_classifier(), random_classifier(precision="bfloat16")
    half.save(tmp_path / "half")
    loaded = SmoothedClassifier.load(tmp_path / "half")
    first, second, third = (
        each.certify(queries[:1], n=100, max_samples=100, seed=0)[0]
        for each in (full, half, loaded)
    )
    assert (full.precision, half.precision, loaded.precision) == ("float32", *["bfloat16"] * 2)
    assert first.encoder_fingerprint != second.encoder_fingerprint
    assert second.radius == pytest.approx(first.radius, rel=0.1)
    assert second == third


def test_the_users_encoder_keeps_its_precision():
    encoder = Conv4(channels=1, image_size=16)
    SmoothedClassifier(encoder, 0.25, precision="float16")
    assert encoder.projection.weight.dtype == torch.float32
    encoder.register_forward_hook(lambda *_: None)
    with pytest.raises(ValueError, match="cast it yourself"):
        SmoothedClassifier(encoder, 0.25, precision="float16")


def test_an_unknown_precision_is_refused():
    with pytest.raises(ValueError, match="`precision` should be 'auto'"):
        SmoothedClassifier(Conv4(channels=1, image_size=16), 0.25, precision="int4")

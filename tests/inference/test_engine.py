"""OpenVINO in float32 and in int8, on any processor."""

import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional

import fewshot_cert
from fewshot_cert import InputError, SmoothedClassifier, load_encoder
from fewshot_cert.encoders.tensor_files import read_tensor_file, write_tensor_file
from fewshot_cert.evaluation.attacks import Attacker
from fewshot_cert.inference import forms, precision
from tests.toys import Function

CALL = {"n": 128, "max_samples": 128, "seed": 0}


def patterns(side):
    coarse = torch.rand(3, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    return functional.interpolate(coarse, side, mode="bilinear")


def enrolled(encoder, side=32, **options):
    classifier = SmoothedClassifier(encoder, 0.25, **options)
    classifier.enroll(patterns(side), range(3))
    return classifier


class Own(nn.Module):
    """Doesn't know its images' size."""

    def __init__(self, bright=None):
        super().__init__()
        self.inner, self.bright = load_encoder("cifar_fs"), bright

    def forward(self, images):
        return self.inner(1 - images if self.bright and images.mean() > self.bright else images)


@pytest.fixture(autouse=True)
def _engine_first(monkeypatch):
    monkeypatch.setenv("FEWSHOT_CERT_ENGINE", "openvino")


def test_the_engine_gives_pytorchs_certificates_and_is_exported_once(monkeypatch, two_threads):
    classifier = enrolled(Own())
    found = classifier.certify(patterns(32), **CALL)
    monkeypatch.setattr(forms, "exported", None)
    assert classifier.engine == (again := enrolled(Own())).engine == "openvino"
    assert again.certify(patterns(32), **CALL) == found
    assert Attacker(classifier, patterns(32)[0], 0).fgsm(0.1).dist(patterns(32)[0]) > 0.09

    monkeypatch.setenv("FEWSHOT_CERT_ENGINE", "pytorch")
    expected = (plain := enrolled(Own())).certify(patterns(32), **CALL)
    assert plain.engine == "pytorch"
    assert [(c.label, c.radius) for c in found] == [(c.label, c.radius) for c in expected]


def test_a_module_that_cannot_be_exported_runs_in_pytorch():
    assert enrolled(Own(bright=100)).engine == "pytorch"
    assert enrolled(Own(bright=100), precision="auto").precision == "float32"
    with pytest.raises(InputError, match="can't be exported"):
        enrolled(Own(bright=100), precision="int8")
    with pytest.raises(InputError, match="can't be made int8"):
        enrolled(Function(lambda images: images), precision="int8")


def test_int8_is_another_encoder_that_is_enrolled_saved_and_attacked(tmp_path):
    classifier, images = enrolled(Own(), precision="int8"), patterns(32)
    found, exact = (c.certify(images, **CALL) for c in (classifier, enrolled(Own())))
    assert (classifier.precision, classifier.engine) == ("int8", "openvino")
    assert [c.label for c in found] == [0, 1, 2]
    assert found[0].encoder_fingerprint != exact[0].encoder_fingerprint
    assert classifier.sampler.clean(images)[1].equal(classifier.sampler.clean(images[1:2])[0])
    attacked = Attacker(classifier, images[0], 0, seed=0).pgd(6)
    assert classifier.predict(attacked[None], seed=0) != [0]

    classifier.save(tmp_path / "saved")
    assert SmoothedClassifier.load(tmp_path / "saved", Own()).certify(images, **CALL) == found
    file = read_tensor_file(tmp_path / "saved")
    file.tensors["classifier.witness"] += 0.002  # as another processor might round it
    write_tensor_file(tmp_path / "moved", file.tensors, file.header)
    with pytest.raises(InputError, match=r"rounds it differently.*precision=float32"):
        SmoothedClassifier.load(tmp_path / "moved", Own())
    as_float = SmoothedClassifier.load(tmp_path / "moved", Own(), precision="float32")
    assert (as_float.precision, as_float.predict(images)) == ("float32", [0, 1, 2])


def test_noise_that_is_drawn_after_the_averaging_has_the_same_law():
    sampler, image = (
        enrolled(load_encoder("mini_imagenet"), 84, precision="int8").sampler,
        patterns(84)[0],
    )
    draws = sampler.noisy(image, seed=0)
    small, full = draws(0, 256), sampler.clean(image + 0.25 * torch.randn(256, *image.shape))
    assert draws.shape == (3, 42, 42)
    assert 0.8 < small.var(dim=0).sum() / full.var(dim=0).sum() < 1.25
    assert small.mean(dim=0).dist(full.mean(dim=0)) < 0.3 * full.var(dim=0).sum().sqrt()


def test_auto_keeps_float32_where_int8_would_harm(tmp_path, monkeypatch):
    monkeypatch.setattr(precision, "cpu_has", lambda *units: True)
    assert enrolled(load_encoder("cifar_fs"), precision="auto").precision == "int8"
    monkeypatch.setenv("FEWSHOT_CERT_CACHE", str(tmp_path))
    monkeypatch.setattr(precision, "_HARMLESS_ERROR", 1e-6)
    assert enrolled(load_encoder("cifar_fs"), precision="auto").precision == "float32"


def test_a_run_records_what_ran_and_its_audit_judges_with_int8(tmp_path):
    keys = {
        "dataset": "glyphs",
        "ways": 2,
        "episodes": 1,
        "n": 64,
        "max_samples": 64,
        "logger": "csv",
    }
    audit = {"searched_episodes": 0, "judge_samples": 64, "effort": {"final_steps": 1}}
    run = fewshot_cert.evaluate(
        "cifar_fs", **keys, precision="int8", analysis="audit", audit=audit, output_dir=tmp_path
    )
    assert (run.summary["precision"], run.summary["engine"]) == ("int8", "openvino")


def test_the_engine_sends_no_telemetry(tmp_path):
    code = """
import os, sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(3))
from fewshot_cert import SmoothedClassifier, load_encoder
assert SmoothedClassifier(load_encoder("cifar_fs"), precision="int8").precision == "int8"
print([name for name in sys.modules if name.startswith("openvino_telemetry")])
"""
    environment = {"HOME": str(tmp_path), "OMP_NUM_THREADS": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"[]\n"
    assert [path.name for path in tmp_path.iterdir()] == [".cache"]

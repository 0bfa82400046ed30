import copy
import json

import pytest
import torch
from torch import nn

from fewshot_cert import InputError, SmoothedClassifier, load_encoder
from fewshot_cert.encoders.checkpoint import read_checkpoint, write_checkpoint
from fewshot_cert.encoders.networks import Conv4, ResNet12
from fewshot_cert.encoders.tensor_files import read_tensor_file, write_tensor_file
from tests.toys import SIGMA, centred, corners, enrolled

LABELS = ["007", 7, "café", "=1+1", "007"]
IMAGES = torch.rand(5, 3, 16, 16, generator=torch.Generator().manual_seed(0)).round()


class Own(nn.Module):
    def __init__(self, width=8, centre=0.5):
        super().__init__()
        self.centre, self.layer = centre, nn.Linear(3 * 16 * 16, width)
        self.tied = self.layer

    def forward(self, images):
        return self.layer(images.flatten(1) - self.centre)


def conv4():
    return Conv4(channels=3, image_size=16, width=8)


def saved(folder, encoder, **options):
    classifier = SmoothedClassifier(encoder, 0.05, **options)
    classifier.enroll(IMAGES, LABELS)
    classifier.save(folder / "birds")
    return classifier, folder / "birds"


def certificates(classifier):
    return classifier.certify(IMAGES[1:4], n=64, max_samples=64, seed=1)


@pytest.mark.parametrize(
    ("encoder", "options"),
    [
        (conv4, {"rule": "median"}),
        (conv4, {"bound": "probit", "head": "ridge"}),
        (lambda: conv4().bfloat16(), {"rule": "median"}),
        (lambda: ResNet12(channels=3, image_size=16, width=20), {"bound": "cohen"}),
    ],
)
def test_a_loaded_classifier_gives_identical_certificates(tmp_path, encoder, options):
    torch.manual_seed(0)
    classifier, path = saved(tmp_path, encoder(), **options)
    loaded = SmoothedClassifier.load(path)
    assert certificates(loaded) == certificates(classifier)
    assert (loaded.labels, loaded.precision) == (("007", 7, "café", "=1+1"), classifier.precision)
    assert list(tmp_path.iterdir()) == [path]


def test_a_loaded_classifier_goes_on_enrolling_and_removing(tmp_path):
    classifier, path = saved(tmp_path, Own(), head="ridge")
    loaded = SmoothedClassifier.load(path, Own())
    for each in (classifier, loaded):
        each.enroll(1 - IMAGES[:2], ["new", 7])
        each.remove("007")
    assert certificates(loaded) == certificates(classifier)
    assert [c.label for c in certificates(loaded)][1:] == ["café", "=1+1"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_an_own_architecture_is_passed_to_load_and_left_unchanged(tmp_path, dtype):
    classifier, path = saved(tmp_path, Own().to(dtype))
    fresh = Own()
    before = copy.deepcopy(fresh.state_dict())
    assert certificates(SmoothedClassifier.load(path, fresh)) == certificates(classifier)
    torch.testing.assert_close(fresh.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(
        load_encoder(path, fresh).layer.bias, classifier.sampler.encoder.module.tied.bias
    )


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        (None, "custom class, 'Own'.*pass an instance"),
        (Own, "pass an instance"),
        (Own(width=9), r"'layer.bias' is \(8,\), not \(9,\)"),
        (nn.Flatten(), "the encoder has no 'layer.bias'"),
        (nn.Sequential(Own()), "it lacks '0.layer.weight'"),
        (Own(centre=0.4), "embeds images differently"),
    ],
)
def test_another_architecture_is_refused(tmp_path, given, reason):
    with pytest.raises(InputError, match=reason):
        SmoothedClassifier.load(saved(tmp_path, Own())[1], given)


def test_a_built_in_encoder_that_was_altered_counts_as_the_users_own(tmp_path):
    swapped, hooked = conv4(), conv4()
    swapped.blocks[0][3] = nn.Tanh()
    hooked.projection.register_forward_hook(lambda _, __, output: output.abs())
    for encoder in (swapped, hooked):
        with pytest.raises(InputError, match="custom class"):
            load_encoder(saved(tmp_path, encoder)[1])


def test_a_compiled_encoder_and_its_original_are_one(tmp_path):
    encoder = conv4()
    expected = certificates(saved(tmp_path, encoder)[0])
    classifier, path = saved(tmp_path, torch.compile(encoder, backend="eager"))
    assert certificates(classifier) == certificates(SmoothedClassifier.load(path)) == expected
    encoder.compile(backend="eager")
    assert certificates(SmoothedClassifier.load(path, encoder)) == expected
    encoder.blocks = torch.compile(encoder.blocks, backend="eager")
    write_checkpoint(path, encoder)
    assert type(load_encoder(path).blocks) is nn.Sequential


def test_a_saved_classifier_is_a_checkpoint_but_not_the_other_way_round(tmp_path):
    encoder = conv4().eval()
    _, path = saved(tmp_path, encoder)
    assert read_checkpoint(path).architecture == encoder.architecture
    assert torch.equal(load_encoder(path)(IMAGES), encoder(IMAGES))
    write_checkpoint(path, encoder, settings={"sigma": 0.5})
    assert read_checkpoint(path).settings == {"sigma": 0.5}
    with pytest.raises(InputError, match="an encoder but no classes"):
        SmoothedClassifier.load(path)


def test_an_unfinished_classifier_and_a_fitted_layer_come_back_as_they_were(tmp_path):
    SmoothedClassifier(centred(), SIGMA).save(tmp_path / "empty")
    empty = SmoothedClassifier.load(tmp_path / "empty", centred())
    empty.enroll(corners(), ["a", "b", "c"])
    assert empty.certify(corners(), seed=0) == enrolled(rule=None).certify(corners(), seed=0)

    fitted = SmoothedClassifier.from_linear(centred(), torch.eye(6)[:2], [0, 0.9], SIGMA)
    fitted.save(tmp_path / "fitted")
    loaded = SmoothedClassifier.load(tmp_path / "fitted", centred())
    assert loaded.certify(corners(), seed=0) == fitted.certify(corners(), seed=0)
    with pytest.raises(InputError, match="can't enrol or remove"):
        loaded.remove(0)


def test_a_save_that_fails_loses_nothing(tmp_path):
    classifier, path = saved(tmp_path, conv4())
    before = path.read_bytes()
    with pytest.raises(InputError, match="can't write"):
        classifier.save(tmp_path / "absent" / "birds")
    with pytest.raises(InputError, match="can't write"):
        classifier.save(tmp_path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('"format": 2', '"format": 3', "upgrade fewshot_cert"),
        ('"float32"', '"int8"', "damaged.*precision"),
        ('"float32"', '"float16"', "not in float16"),
        ('"conv4"', '"os.system"', "unknown encoder 'os.system'"),
        ('"width": 8', '"width": 8, "_target_": "os.getcwd"', "impossible settings"),
        ('"width": 8', '"width": 100000000000', "don't fit"),
        ('"image_size": 16', '"image_size": 100000', "past the limit"),
        ("[3, 16, 16]", "[3, 100000, 100000]", "past the limit"),
        ('"sigma": 0.05', '"sigma": -1.0', "greater than 0"),
        ('"sigma": 0.05', '"sigma": "wide"', "damaged.*sigma"),
        ('"007", 7,', '"007",', "'support' is missing or malformed"),
        ('"007", 7,', '"007", "007",', "'weights' is missing or malformed"),
    ],
)
def test_a_header_that_was_tampered_with_is_refused(tmp_path, old, new, reason):
    _, path = saved(tmp_path, conv4())
    file = read_tensor_file(path)
    write_tensor_file(path, file.tensors, json.loads(json.dumps(file.header).replace(old, new)))
    with pytest.raises(InputError, match=reason):
        SmoothedClassifier.load(path)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_classifier_moves_between_devices(tmp_path):
    classifier, path = saved(tmp_path, conv4().cuda())
    assert certificates(SmoothedClassifier.load(path, device="cuda")) == certificates(classifier)
    on_cpu = SmoothedClassifier.load(path).sampler.encoder
    assert (on_cpu.device.type, on_cpu.fingerprint) == (
        "cpu",
        classifier.sampler.encoder.fingerprint,
    )


def test_code_that_differs_only_under_noise_is_refused(tmp_path):
    class Clamping(Own):
        def forward(self, images):
            return super().forward(images.clamp(0, 1))

    with pytest.raises(InputError, match="embeds images differently"):
        SmoothedClassifier.load(saved(tmp_path, Own())[1], Clamping())

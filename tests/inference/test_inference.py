import copy
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from fewshot_cert.encoders.networks import Conv4, ResNet6, ResNet7, ResNet12
from fewshot_cert.inference.batching import Piece
from fewshot_cert.inference.encoder import InferenceEncoder
from fewshot_cert.inference.tracing import traced_copy
from fewshot_cert.threads import thread_count
from tests.toys import Function

IMAGES = torch.rand(9, 3, 16, 16, generator=torch.Generator().manual_seed(0))


class Net(nn.Module):
    """A convolution and a BatchNorm, wired up as `wiring` says."""

    def __init__(self, wiring):
        super().__init__()
        self.conv, self.norm, self.wiring = nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3), wiring

    def forward(self, images):
        return self.wiring(self, images)


def trained(module):
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for tensor in (layer.weight, layer.bias, layer.running_mean):
                nn.init.normal_(tensor)
            nn.init.uniform_(layer.running_var, 0.5, 2)
    return module


def textbook():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout()
    return nn.Sequential(*layers, nn.Flatten())


def with_view(net, x):
    return functional.max_pool2d(functional.relu(net.norm(net.conv(x))), 2).view(x.size(0), -1)


def with_branch(net, x):
    features = net.conv(x)
    return net.norm(features) + features


def with_relu_in_place(net, x):
    features = net.conv(x)
    return functional.max_pool2d(features.relu_(), 2) + functional.avg_pool2d(features, 2)


def with_write_through_a_view(net, x):
    features = net.conv(x)
    features.view(x.size(0), -1).clamp_(max=10)
    return features


def with_sum_in_place(net, x):
    features = alias = net.conv(x)
    features += (x - 10).relu()
    return alias


def residual(net, x):
    features = net.norm(net.conv(x))
    features += x
    return functional.max_pool2d(functional.relu(features, inplace=True), 2)


def with_closure():
    module = Net(None)
    module.wiring = lambda _, x: module.norm(module.conv(x))
    return module


def with_feature_hook():
    module = Net(lambda net, x: (net.conv(x), net.features.pop("conv"))[1])
    module.features = {}
    module.conv.register_forward_hook(lambda _, __, output: module.features.update(conv=output))
    return module


def with_hook():
    module = textbook()
    module[1].register_forward_hook(lambda _, __, output: output.clamp(max=50))
    return module


def uncopyable():
    module = textbook()
    module.lock = threading.Lock()
    return module


ENCODERS = {
    "conv4": lambda: Conv4(channels=3, image_size=16),
    "resnet7": lambda: ResNet7(channels=3, image_size=16, width=32),
    "resnet6": lambda: ResNet6(channels=3, image_size=16),
    "resnet12": lambda: ResNet12(channels=3, image_size=16, width=20),
    "wide": lambda: ResNet12(channels=3, image_size=16, width=400),
    "textbook": textbook,
    "view": lambda: Net(with_view),
    "branch": lambda: Net(with_branch),
    "shared convolution": lambda: Net(lambda net, x: net.conv(net.norm(net.conv(x)))),
    "ReLU in place": lambda: Net(with_relu_in_place),
    "input in place": lambda: Net(lambda net, x: net.conv(x.sub_(0.5))),
    "control flow": lambda: Net(lambda net, x: net.norm(net.conv(x)) if x.ndim == 4 else x),
    "write through a view": lambda: Net(with_write_through_a_view),
    "sum in place": lambda: Net(with_sum_in_place),
    "residual": lambda: Net(residual),
    "closure": with_closure,
    "feature hook": with_feature_hook,
    "hook": with_hook,
    "uncopyable": uncopyable,
    "double": lambda: textbook().double(),
}


def prepared(module):
    encoder = InferenceEncoder(module)
    encoder.prepare(IMAGES[0], 0.25)
    return encoder


def operations(encoder, images=IMAGES):
    with torch.profiler.profile() as profile:
        encoder.differentiable(images, unit_length=False)
    return [event.name for event in profile.events()]


def embedded(encoder, *batches):
    return encoder.embed([*map(Piece.of, batches)], IMAGES.shape[1:])


@pytest.mark.parametrize("name", ENCODERS)
def test_the_fast_form_equals_the_plain_one_and_leaves_it_alone(name):
    torch.manual_seed(0)
    module = trained(ENCODERS[name]()).train()
    next(module.children()).eval()
    modes, state = [m.training for m in module.modules()], copy.deepcopy(module.state_dict())
    images = 40 * (IMAGES - 0.5)  # far from the images that it was checked on
    fast = embedded(prepared(module), *images.split(4))

    assert [m.training for m in module.modules()] == modes
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)
    assert all(parameter.is_contiguous() for parameter in module.parameters())
    plain = module.eval()(images.to(next(module.parameters()).dtype)).flatten(1)
    torch.testing.assert_close(fast, functional.normalize(plain.double()), atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["conv4", "resnet12", "textbook", "view", "residual"])
def test_ordinary_networks_get_every_rewrite(name):
    encoder = prepared(trained(ENCODERS[name]()))
    done = operations(encoder)
    first_relu = min(i for i, operation in enumerate(done) if "relu" in operation)
    assert name == "resnet12" or done.index("aten::max_pool2d") < first_relu
    assert "aten::batch_norm" not in done
    assert encoder._routes[IMAGES.shape[1:]].form.layout == torch.channels_last


def test_wide_convolutions_use_winograd_for_gradients_too(monkeypatch):
    monkeypatch.setenv("FEWSHOT_CERT_ENGINE", "pytorch")
    encoder = prepared(trained(ENCODERS["wide"]()))
    assert "aten::bmm" in operations(encoder)
    assert "aten::bmm" in operations(encoder, IMAGES.clone().requires_grad_())


@pytest.mark.parametrize("name", ["conv4", "resnet12", "wide"])
def test_the_fast_form_has_the_gradients_of_the_plain_one(name):
    torch.manual_seed(0)
    module, images = trained(ENCODERS[name]()).eval(), IMAGES.clone().requires_grad_()
    outputs = prepared(module).differentiable(images, unit_length=False), module(images).flatten(1)
    fast, plain = (torch.autograd.grad(each[:, :5].sum(), images)[0] for each in outputs)
    errors = (fast - plain).flatten(1).norm(dim=1) / plain.flatten(1).norm(dim=1)
    assert errors.median() < 1e-4
    assert errors.max() < 0.05  # rounding may change which value a pool or a ReLU passes


@pytest.mark.parametrize(("scale", "folded"), [(0.5, True), (-0.5, False), (0.0, False)])
def test_batch_norm_after_pooling_is_folded_only_if_every_channel_rises(scale, folded):
    module = trained(nn.Sequential(nn.Conv2d(3, 4, 3), nn.MaxPool2d(2), nn.BatchNorm2d(4))).eval()
    module[2].weight.data = torch.tensor([1, 2, scale, 3])
    encoder = prepared(module)
    assert ("aten::batch_norm" not in operations(encoder)) == folded
    assert encoder.threads(IMAGES.shape[1:]) == thread_count()  # it is rewritten all the same
    plain = functional.normalize(module(IMAGES).flatten(1).double())
    torch.testing.assert_close(embedded(encoder, IMAGES), plain, atol=1e-6, rtol=0)


def test_gradients_pass_through_an_encoder_that_was_prepared_in_inference_mode():
    module, images = trained(ENCODERS["wide"]()), IMAGES.clone().requires_grad_()
    with torch.inference_mode():
        encoder = prepared(module)
    encoder.differentiable(images, unit_length=True)[:, 0].sum().backward()
    assert images.grad.any()


def test_a_module_that_cannot_be_copied_gets_its_modes_back():
    class Stubborn(nn.Sequential):
        def train(self, mode=True):
            self.training, self[0].training = mode, True
            return self

    module = Stubborn(nn.Flatten().eval(), Function(lambda x: x).eval())
    modes = [part.training for part in module.modules()]
    prepared(module)
    assert [part.training for part in module.modules()] == modes


def quantise_per_batch(images):
    step = images.abs().max() / 127
    return (images / step).round().flatten(1) * step


@pytest.mark.parametrize(
    "module",
    [
        nn.BatchNorm2d(3, track_running_stats=False),
        Function(lambda x: functional.batch_norm(x, None, None, training=True)),
        Function(lambda x: x - x.mean(dim=0) / 100),
        Function(lambda x: x + x.roll(1, dims=0)),
        Function(lambda x: x + len(x)),
        Function(quantise_per_batch),
        Function(lambda x: (x / 255 if x.max() > 1 else x) - 0.5),
    ],
)
def test_dependence_on_batch_mates_is_refused(module):
    with pytest.raises(ValueError, match="depends on the other images in its batch"):
        prepared(module)


def test_an_encoder_that_is_random_in_eval_mode_is_refused():
    with pytest.raises(ValueError, match="different embeddings for the same batch"):
        prepared(Function(functional.dropout))


@pytest.mark.parametrize("norm", [nn.InstanceNorm2d(3), nn.GroupNorm(1, 3), nn.LayerNorm(16)])
def test_normalising_each_image_alone_is_accepted(norm):
    assert embedded(prepared(norm), IMAGES).shape == (9, 768)


def test_later_training_of_the_users_module_does_not_reach_the_copy():
    module = textbook()
    encoder = prepared(module)
    before = embedded(encoder, IMAGES)
    nn.init.normal_(module[0].weight)
    assert torch.equal(embedded(encoder, IMAGES), before)


def test_a_module_that_cannot_be_copied_is_refused_once_its_weights_change():
    module = uncopyable()
    encoder = prepared(module)
    module[0].weight.data += 1
    with pytest.raises(ValueError, match="weights have changed"):
        encoder.prepare(IMAGES[0], 0.25)


def test_a_spot_check_catches_what_the_probes_miss():
    encoder = prepared(Function(lambda x: x + (x.max() > 100)))
    images = torch.cat([IMAGES, 200 * IMAGES])
    with pytest.raises(ValueError, match="depends on the other images in its batch"):
        encoder.embed([Piece(len(images), lambda: images, lambda: images[:1])], IMAGES.shape[1:])


def test_a_spot_check_catches_it_in_lanes_too():
    class Telltale(nn.Module):
        def forward(self, images):
            return images + (images.max() > 100)

    encoder, images = prepared(Telltale()), torch.cat([IMAGES, 200 * IMAGES])
    assert encoder._routes[IMAGES.shape[1:]].form.thread_batch
    pieces = [Piece.of(IMAGES), Piece(len(images), lambda: images, lambda: images[:1])]
    with pytest.raises(ValueError, match="depends on the other images in its batch"):
        encoder.embed(pieces, IMAGES.shape[1:])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_pools_first_but_is_not_rounded_a_second_time(dtype):
    torch.manual_seed(0)
    module = trained(textbook()).to(dtype, memory_format=torch.channels_last).eval()
    assert module[1].weight.min() < 0 < module[1].weight.max()
    plain = module(IMAGES.to(dtype, memory_format=torch.channels_last))
    encoder = prepared(module)
    assert torch.equal(embedded(encoder, IMAGES), functional.normalize(plain.double()))
    done = operations(encoder)
    assert done.index("aten::max_pool2d") < done.index("aten::batch_norm")


def test_a_slightly_wrong_trace_is_refused_in_half_precision_too():
    def wiring(net, images):
        features = net.conv(images)
        return features + 0.004 if isinstance(features, torch.Tensor) else features

    module = Net(wiring).bfloat16()
    expected = functional.normalize(module(IMAGES.bfloat16()).flatten(1).double())
    assert torch.equal(embedded(prepared(module), IMAGES), expected)


def test_reduced_precision_is_off_inside_and_back_on_afterwards():
    seen, before = set(), torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        prepared(Function(lambda x: seen.add(torch.backends.mkldnn.matmul.fp32_precision) or x))
        assert (seen, torch.get_float32_matmul_precision()) == ({"ieee"}, "medium")
        assert torch.backends.cudnn.allow_tf32
    finally:
        torch.set_float32_matmul_precision(before)


def test_the_fingerprint_sees_attributes_of_any_plain_kind():
    def with_attribute(value):
        module = nn.Identity()
        module._setting = value
        return InferenceEncoder(module).fingerprint

    values = [1, 2, np.ones(2), np.zeros(2), {"a": 1}, {"a": 2}, torch.tanh, torch.relu, object()]
    assert len(set(map(with_attribute, values))) == len(values)
    assert with_attribute(object()) == with_attribute(values[-1])


def test_the_callers_autocast_does_not_change_the_encoder():
    encoder = prepared(textbook())
    expected = embedded(encoder, IMAGES)
    with torch.autocast("cpu"):
        assert torch.equal(embedded(encoder, IMAGES), expected)


def test_modules_of_other_threads_work_while_an_encoder_is_traced():
    other, outputs = nn.Linear(2, 1), []

    def wiring(net, images):
        thread = threading.Thread(target=lambda: outputs.append(other(torch.ones(2))))
        thread.start()
        thread.join()
        return net.conv(images)

    traced_copy(Net(wiring))
    assert outputs == [other(torch.ones(2))]

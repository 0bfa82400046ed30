import pytest
import torch
from torch import nn

from fewshot_cert.training.convolutions import WinogradConvolutions


def run(layer, maps):
    """Its output, and whether that came from Winograd's algorithm."""
    with torch.profiler.profile() as profile, WinogradConvolutions():
        output = layer(maps)
    return output, any(event.name == "aten::bmm" for event in profile.events())


@pytest.mark.parametrize("shape", [(5, 64, 14, 14), (3, 32, 21, 10), (20, 64, 64, 64)])
@pytest.mark.parametrize("bias", [True, False])
def test_outputs_and_gradients_are_within_rounding_of_the_direct_ones(shape, bias):
    torch.manual_seed(0)
    layer = nn.Conv2d(shape[1], 48, 3, padding=1, bias=bias)
    maps = torch.randn(shape, requires_grad=True)
    (output, fast), direct = run(layer, maps), layer(maps)
    assert fast
    inputs, upstream = (maps, *layer.parameters()), torch.randn_like(direct)
    found, exact = ([y, *torch.autograd.grad(y, inputs, upstream)] for y in (output, direct))
    for one, other in zip(found, exact, strict=True):
        assert (one - other).norm() < 2e-5 * other.norm()


@pytest.mark.parametrize(
    "change", [{"stride": 2}, {"padding": 0}, {"dilation": 2}, {"groups": 2}, {"kernel_size": 1}]
)
def test_any_other_convolution_is_left_alone(change):
    layer = nn.Conv2d(64, 64, **{"kernel_size": 3, "padding": 1} | change)
    maps = torch.randn(8, 64, 14, 14)
    output, fast = run(layer, maps)
    assert not fast
    assert torch.equal(output, layer(maps))


def test_mixed_precision_is_left_alone():
    with torch.autocast("cpu"):
        output, fast = run(nn.Conv2d(64, 64, 3, padding=1), torch.randn(8, 64, 14, 14))
    assert not fast
    assert output.dtype == torch.bfloat16

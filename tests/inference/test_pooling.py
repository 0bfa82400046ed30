import pytest
import torch
from torch import nn

from fewshot_cert.inference.rewrite import Halving, use_fast_pooling


@pytest.mark.parametrize("sides", [(64, 64), (65, 64), (64, 67), (2, 2), (3, 5)])
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_it_equals_pytorchs_pooling_and_keeps_a_nan(sides, layout):
    maps = torch.randn(4, 32, *sides, generator=torch.Generator().manual_seed(0))
    maps[0, 0, 0, 1] = torch.nan
    maps = maps.contiguous(memory_format=layout)
    found, exact = Halving()(maps), nn.MaxPool2d(2)(maps)
    torch.testing.assert_close(found, exact, rtol=0, atol=0, equal_nan=True, check_stride=True)


@pytest.mark.parametrize(
    "change",
    [
        {"kernel_size": 3},
        {"kernel_size": (2, 1)},
        {"stride": 1},
        {"padding": 1},
        {"dilation": 2},
        {"ceil_mode": True},
        {"return_indices": True},
    ],
)
def test_any_other_pooling_is_left_alone(change):
    layers = nn.Sequential(nn.MaxPool2d((2, 2)), nn.MaxPool2d(**{"kernel_size": 2} | change))
    use_fast_pooling(layers)
    assert [type(layer) for layer in layers] == [Halving, nn.MaxPool2d]

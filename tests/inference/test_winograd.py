import pytest
import torch
from torch import nn

from fewshot_cert.inference.winograd import Winograd, best_tile, is_plain_3x3

SIDES = [(2, 2), (2, 8), (3, 3), (8, 4), (10, 10), (12, 6), (21, 21), (7, 30)]


def test_the_sides_below_cover_every_tile():
    assert {best_tile(96, 128, sides, 32) for sides in SIDES} >= {2, 3, 4, 5, 6}


@pytest.mark.parametrize("sides", SIDES)
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
@torch.no_grad()
def test_it_is_within_rounding_of_the_exact_convolution(sides, bias, layout):
    torch.manual_seed(0)
    direct = nn.Conv2d(96, 128, 3, padding=1, bias=bias)
    maps = torch.randn(3, 96, *sides).relu().contiguous(memory_format=layout)
    found = Winograd(direct, 32)(maps)
    exact = direct.double()(maps.double())
    assert found.shape == exact.shape
    assert (found - exact).norm() < 5e-6 * exact.norm()


@pytest.mark.parametrize("sides", SIDES)
def test_its_gradient_is_that_of_the_convolution_and_any_batch_is_split(sides):
    torch.manual_seed(0)
    direct, maps = nn.Conv2d(96, 128, 3, padding=1), torch.randn(35, 96, *sides, requires_grad=True)
    upstream = torch.randn(35, 128, *sides)
    found, exact = (
        torch.autograd.grad(layer(maps), maps, upstream)[0]
        for layer in (Winograd(direct, 32), direct)
    )
    assert (found - exact).norm() < 1e-5 * exact.norm()


@pytest.mark.parametrize("sides", [(21, 21), (7, 30), (8, 5), (3, 3)])
@torch.no_grad()
def test_before_halving_it_leaves_out_what_the_pool_would(sides):
    torch.manual_seed(0)
    direct, maps = nn.Conv2d(96, 128, 3, padding=1), torch.randn(3, 96, *sides)
    found, exact = Winograd(direct, 32, halved=True)(maps), direct(maps)
    exact = exact[..., : sides[0] // 2 * 2, : sides[1] // 2 * 2]
    assert found.shape == exact.shape
    assert (found - exact).norm() < 5e-6 * exact.norm()


def test_thin_convolutions_stay_direct():
    assert best_tile(3, 64, (84, 84), 4) is None
    assert best_tile(64, 64, (1, 1), 32) is None
    assert best_tile(512, 512, (4, 4), 1) is None  # its larger weights would cost more to load


@pytest.mark.parametrize(
    "change",
    [
        {"stride": 2},
        {"dilation": 2},
        {"groups": 2},
        {"padding": 0},
        {"padding": (1, 2)},
        {"padding_mode": "reflect"},
        {"kernel_size": (3, 1)},
    ],
)
def test_any_other_convolution_is_left_alone(change):
    plain = {"kernel_size": 3, "padding": 1}
    assert is_plain_3x3(nn.Conv2d(4, 4, **plain))
    assert not is_plain_3x3(nn.Conv2d(4, 4, **plain | change))

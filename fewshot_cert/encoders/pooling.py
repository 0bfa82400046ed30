"""2×2 max pooling on a CPU, where PyTorch's own spends half its time on indices that go unused."""

import torch
from torch import Tensor, nn

_WORTHWHILE = 2**18  # values; below it, one call beats several


def use_fast_pooling(module: nn.Module) -> None:
    for name, layer in list(module.named_modules()):
        if halves(layer):
            module.set_submodule(name, Halving())


class Halving(nn.Module):
    """To the last bit what `nn.MaxPool2d(2)` gives."""

    def forward(self, maps: Tensor) -> Tensor:
        if maps.requires_grad or maps.numel() < _WORTHWHILE:
            return torch.max_pool2d(maps, 2)
        rows = torch.maximum(maps[..., :-1:2, :], maps[..., 1::2, :])
        return torch.maximum(rows[..., :-1:2], rows[..., 1::2])


def halves(pool: nn.Module | None) -> bool:
    if type(pool) is not nn.MaxPool2d:
        return False
    shape = pool.kernel_size, pool.stride, pool.padding, pool.dilation
    usual = all(given in (n, (n, n)) for given, n in zip(shape, (2, 2, 0, 1), strict=True))
    return usual and not (pool.ceil_mode or pool.return_indices)

"""Graph rewrites that make an encoder faster and change nothing but its rounding."""

import copy
from typing import TypeGuard

import torch
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from fewshot_cert.inference.tracing import give_layer, layer_of, private_input, traced_copy

_RELU_CALLS = (torch.relu, torch.relu_, functional.relu, "relu", "relu_")
_POOL_CALLS = (torch.max_pool2d, functional.max_pool2d)
_WORTHWHILE = 2**18  # values; below it, one call beats several


def rewritten(encoder: nn.Module, *, exact: bool) -> fx.GraphModule:
    """A copy of an eval-mode encoder with pooling before ReLU, and BatchNorm folded.

    With `exact` nothing is rounded anew: BatchNorm is not folded, but waits until after pooling.
    Raises, in any way that tracing can, for a module that can't be rewritten.
    """
    traced = traced_copy(encoder)
    for node in list(traced.graph.nodes):
        _pool_before_relu(traced, node)
        (_pool_before_batch_norm if exact else _fold_batch_norm)(traced, node)
        if node.op == "call_method" and node.target == "view":
            node.target = "reshape"  # a channels-last tensor has no flat view
    traced.delete_all_unused_submodules()
    traced.recompile()
    return traced


def _fold_batch_norm(traced: fx.GraphModule, node: fx.Node) -> None:
    _rising_batch_norm_before_pool(traced, node)
    if found := _normalised_convolution(traced, node):
        source, convolution, norm = found
        give_layer(traced, source, fuse_conv_bn_eval(convolution, norm))
        node.replace_all_uses_with(source)
        traced.graph.erase_node(node)


def _rising_batch_norm_before_pool(traced: fx.GraphModule, node: fx.Node) -> None:
    """There it can be folded into the convolution."""
    norm, pool = layer_of(traced, node), private_input(node)
    if not _is_fixed_batch_norm(norm) or not pool or not _pools(traced, pool):
        return
    source, rises = private_input(pool), not norm.affine or bool((norm.weight > 0).all())
    if source and rises and type(layer_of(traced, source)) is nn.Conv2d:
        _swap(source, pool, node)


@torch.no_grad()
def _pool_before_batch_norm(traced: fx.GraphModule, node: fx.Node) -> None:
    """Pooling commutes with a rising map, and changes of sign make each channel's map rise."""
    after = private_input(node) if _pools(traced, node) else None
    if not after or not (found := _normalised_convolution(traced, after)):
        return
    source, convolution, norm = found[0], copy.deepcopy(found[1]), copy.deepcopy(found[2])
    if norm.affine:
        falling = norm.weight < 0
        for values in (convolution.weight, convolution.bias, norm.running_mean, norm.weight):
            if values is not None:
                values[falling] *= -1
    give_layer(traced, source, convolution)
    give_layer(traced, after, norm)
    _swap(source, after, node)


def _pool_before_relu(traced: fx.GraphModule, node: fx.Node) -> None:
    if not _pools(traced, node) or not (relu := private_input(node)):
        return
    is_call = relu.op in ("call_function", "call_method") and relu.target in _RELU_CALLS
    source = private_input(relu)
    if source and (is_call or type(layer_of(traced, relu)) is nn.ReLU):
        _swap(source, relu, node)
        relu.op, relu.target, relu.args, relu.kwargs = "call_function", torch.relu_, (node,), {}


def _pools(traced: fx.GraphModule, node: fx.Node) -> bool:
    if (pool := layer_of(traced, node)) is None:
        return node.op == "call_function" and node.target in _POOL_CALLS
    return type(pool) is nn.MaxPool2d and not pool.return_indices


def _normalised_convolution(
    traced: fx.GraphModule, node: fx.Node
) -> tuple[fx.Node, nn.Conv2d, nn.BatchNorm2d] | None:
    """If the node is a BatchNorm of a convolution: the latter's node, and the two layers."""
    norm, source = layer_of(traced, node), private_input(node)
    if not _is_fixed_batch_norm(norm) or not source:
        return None
    convolution = layer_of(traced, source)
    return (source, convolution, norm) if type(convolution) is nn.Conv2d else None


def _is_fixed_batch_norm(layer: nn.Module | None) -> TypeGuard[nn.BatchNorm2d]:
    return type(layer) is nn.BatchNorm2d and layer.running_mean is not None and not layer.training


def _swap(source: fx.Node, first: fx.Node, second: fx.Node) -> None:
    """Turn source → first → second into source → second → first."""
    second.replace_all_uses_with(first)
    second.update_arg(0, source)
    second.append(first)
    first.update_arg(0, second)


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

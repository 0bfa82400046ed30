"""Graph rewrites that make an encoder faster and change nothing but its rounding."""

import torch
from torch import fx, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from fewshot_cert.encoders.tracing import layer_of, private_input, traced_copy

_RELU_CALLS = (torch.relu, torch.relu_, functional.relu, "relu", "relu_")
_POOL_CALLS = (torch.max_pool2d, functional.max_pool2d)


def rewritten(encoder: nn.Module) -> nn.Module:
    """A copy of an eval-mode encoder with BatchNorm folded and pooling before ReLU.

    Raises, in any way that tracing can, for a module that can't be rewritten.
    """
    traced = traced_copy(encoder)
    for node in list(traced.graph.nodes):
        _fold_batch_norm(traced, node)
        _pool_before_relu(traced, node)
        if node.op == "call_method" and node.target == "view":
            node.target = "reshape"  # a channels-last tensor has no flat view
    traced.delete_all_unused_submodules()
    traced.recompile()
    return traced


def _fold_batch_norm(traced: fx.GraphModule, node: fx.Node) -> None:
    norm, source = layer_of(traced, node), private_input(node)
    if type(norm) is not nn.BatchNorm2d or norm.running_mean is None or norm.training or not source:
        return
    convolution = layer_of(traced, source)
    if type(convolution) is nn.Conv2d:
        # A new layer, since the old one may also be called elsewhere.
        source.target = f"folded_{source.name}"
        traced.add_submodule(source.target, fuse_conv_bn_eval(convolution, norm))
        node.replace_all_uses_with(source)
        traced.graph.erase_node(node)


def _pool_before_relu(traced: fx.GraphModule, node: fx.Node) -> None:
    pool, relu = layer_of(traced, node), private_input(node)
    if pool is None:
        pools = node.op == "call_function" and node.target in _POOL_CALLS
    else:
        pools = type(pool) is nn.MaxPool2d and not pool.return_indices
    if not pools or not relu:
        return
    is_call = relu.op in ("call_function", "call_method") and relu.target in _RELU_CALLS
    source = private_input(relu)
    if source and (is_call or type(layer_of(traced, relu)) is nn.ReLU):
        node.replace_all_uses_with(relu)
        node.update_arg(0, source)
        node.append(relu)
        relu.update_arg(0, node)

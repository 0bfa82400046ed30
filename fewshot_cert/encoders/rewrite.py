"""Graph rewrites that make an encoder faster and change nothing but its rounding."""

import copy

import torch
from torch import fx, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

_RELU_CALLS = (torch.relu, torch.relu_, functional.relu, "relu", "relu_")
_POOL_CALLS = (torch.max_pool2d, functional.max_pool2d)


def rewritten(encoder: nn.Module) -> nn.Module:
    """A copy of an eval-mode encoder with BatchNorm folded and pooling before ReLU.

    Raises whatever tracing raises for a module that isn't one static graph.
    """
    if any(part._forward_hooks or part._forward_pre_hooks for part in encoder.modules()):
        raise ValueError("a rewrite would drop or move forward hooks")
    traced = fx.symbolic_trace(copy.deepcopy(encoder))
    for node in list(traced.graph.nodes):
        _fold_batch_norm(traced, node)
        _pool_before_relu(traced, node)
        if node.op == "call_method" and node.target == "view":
            node.target = "reshape"  # a channels-last tensor has no flat view
    traced.delete_all_unused_submodules()
    traced.recompile()
    return traced


def _layer(traced: fx.GraphModule, node: fx.Node) -> nn.Module | None:
    return traced.get_submodule(str(node.target)) if node.op == "call_module" else None


def _private_input(node: fx.Node) -> fx.Node | None:
    """The node's input, if nothing else reads it."""
    source = node.args[0] if node.args else None
    return source if isinstance(source, fx.Node) and len(source.users) == 1 else None


def _fold_batch_norm(traced: fx.GraphModule, node: fx.Node) -> None:
    norm, source = _layer(traced, node), _private_input(node)
    if type(norm) is not nn.BatchNorm2d or norm.running_mean is None or norm.training or not source:
        return
    convolution = _layer(traced, source)
    if type(convolution) is nn.Conv2d:
        # A new layer, since the old one may also be called elsewhere.
        source.target = f"folded_{source.name}"
        traced.add_submodule(source.target, fuse_conv_bn_eval(convolution, norm))
        node.replace_all_uses_with(source)
        traced.graph.erase_node(node)


def _pool_before_relu(traced: fx.GraphModule, node: fx.Node) -> None:
    pool, relu = _layer(traced, node), _private_input(node)
    if pool is None:
        pools = node.op == "call_function" and node.target in _POOL_CALLS
    else:
        pools = type(pool) is nn.MaxPool2d and not pool.return_indices
    if not pools or not relu:
        return
    is_call = relu.op in ("call_function", "call_method") and relu.target in _RELU_CALLS
    # An in-place ReLU also changes what other readers of its input see.
    source = _private_input(relu)
    if source and (is_call or type(_layer(traced, relu)) is nn.ReLU):
        node.replace_all_uses_with(relu)
        node.update_arg(0, source)
        node.append(relu)
        relu.update_arg(0, node)

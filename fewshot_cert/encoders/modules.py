"""Inspecting and copying a user's module, whatever it is wrapped in."""

import copy
from contextlib import suppress
from itertools import chain
from types import FunctionType

import torch
from torch import Tensor, nn

from fewshot_cert.errors import InputError

_COMPILED = "_orig_mod"
DEFAULTS_ATTRIBUTE = "smoothing_defaults"
_COMMON = {*vars(nn.Module()), DEFAULTS_ATTRIBUTE}
_PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel)


def eager(module: nn.Module) -> nn.Module:
    """The module without the wrappers around it."""
    if isinstance(module, _PARALLEL):
        return eager(module.module)
    return eager(module.get_submodule(_COMPILED)) if is_compiled(module) else module


def is_compiled(module: nn.Module) -> bool:
    return _COMPILED in module._modules


def eager_name(name: str) -> str:
    """What a layer or weight would be called if nothing were compiled."""
    return ".".join(part for part in name.split(".") if part != _COMPILED)


def require_module(encoder: object) -> None:
    """Refuse what people hand over in place of a module, each with its way out."""
    if isinstance(encoder, nn.Module):
        return
    if isinstance(encoder, type):
        way_out = "pass an instance of the class"
    elif type(encoder).__name__ == "ExportedProgram":
        way_out = "pass its `.module()`"
    elif isinstance(encoder, str) or hasattr(encoder, "__fspath__"):
        way_out = "for a file or shipped weights, pass `load_encoder(…)`"
    elif isinstance(encoder, dict):
        way_out = "load these weights into their module, and pass that"
    else:
        way_out = "call it from the `forward` of a module"
    raise InputError(f"the encoder must be an nn.Module, got {type(encoder).__name__}: {way_out}")


def has_hooks(encoder: nn.Module) -> bool:
    return any(part._forward_hooks or part._forward_pre_hooks for part in encoder.modules())


def in_eval_mode(module: nn.Module) -> nn.Module:
    try:
        module.eval()
    except NotImplementedError:  # `torch.export` has fixed the mode of some part
        for part in module.modules():
            part.training = False
    return module


@torch.inference_mode(False)  # or no gradient could ever pass through the copy
def copy_if_faithful(module: nn.Module) -> nn.Module:
    """A copy or, where a copy could differ from it, the module itself."""
    if not _may_reach_back(module):
        with suppress(Exception):  # a lock, say, or a tensor with a gradient history
            return copy.deepcopy(module)
    return module


def _may_reach_back(module: nn.Module) -> bool:
    """Functions aren't copied, so a copy's hooks and lambdas would still use the original."""
    attributes = (value for part in module.modules() for _, value in own_attributes(part))
    return has_hooks(module) or any(
        isinstance(value, FunctionType) and not str(value.__module__).startswith("torch")
        for value in attributes
    )


def own_attributes(layer: nn.Module) -> list[tuple[str, object]]:
    """By name, without those that every module has or that a compiler adds."""
    return sorted(
        (name, value)
        for name, value in vars(layer).items()
        if name not in _COMMON and not (name.startswith("_") and "compile" in name)
    )


def first_weight(module: nn.Module) -> Tensor:
    """A tensor with the device and precision that the module's input must have."""
    tensors = chain(module.parameters(), module.buffers())
    return next((t for t in tensors if t.is_floating_point()), torch.empty(0).float())

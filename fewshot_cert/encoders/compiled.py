"""Seeing through `torch.compile`, so that a compiled encoder is the same one as its original."""

from torch import nn

_WRAPPED = "_orig_mod"
# Lightning, once imported, adds the last.
COMPILER_ATTRIBUTES = ("_compiled_call_impl", "_is_torch_compile", "_compile_kwargs")


def eager(module: nn.Module) -> nn.Module:
    return module.get_submodule(_WRAPPED) if _WRAPPED in module._modules else module


def eager_name(name: str) -> str:
    """What a layer or weight would be called if nothing were compiled."""
    return ".".join(part for part in name.split(".") if part != _WRAPPED)

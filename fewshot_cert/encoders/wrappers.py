"""Seeing through `torch.compile` and `DataParallel`: a wrapped encoder is the bare one."""

from torch import nn

from fewshot_cert.errors import InputError

_COMPILED = "_orig_mod"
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

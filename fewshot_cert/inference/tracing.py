"""An encoder as a graph, if rewriting that graph is safe."""

import copy
import operator
import threading
from collections.abc import Callable
from typing import Any

from torch import fx, nn

from fewshot_cert.encoders.modules import has_hooks

_IN_PLACE_OPERATORS = ("iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "setitem")
_FRESH_LAYERS = (nn.Conv2d, nn.BatchNorm2d, nn.GroupNorm, nn.Linear, nn.MaxPool2d)
_FRESH_CALLS = (operator.add, operator.sub, operator.mul, operator.truediv)
# These can't be traced, but keep no state between calls. So each is one step of a graph.
_VISION_TRANSFORMERS = tuple(
    f"transformers.models.{name}." for name in ("dinov2", "dinov2_with_registers", "vit")
)
_TRUSTED = (
    *("torch.", "_operator.", "math.", "builtins.", "fewshot_cert.encoders.resized."),
    *("transformers.activations.", *_VISION_TRANSFORMERS),
)
_ONE_AT_A_TIME = threading.RLock()


class _Proxy(fx.Proxy):
    """Records `a += b` as it is. The standard proxy turns it into `a = a + b`."""


def _recorder(operation: Callable[..., Any]) -> Callable[..., fx.Proxy]:
    def record(self: _Proxy, *others: Any) -> fx.Proxy:
        return self.tracer.create_proxy("call_function", operation, (self, *others), {})

    return record


for _name in _IN_PLACE_OPERATORS:
    setattr(_Proxy, f"__{_name}__", _recorder(getattr(operator, _name)))


class _Tracer(fx.Tracer):
    """Tracing patches every module in the process. Those of other threads must work as ever."""

    def __init__(self) -> None:
        super().__init__()
        self._thread = threading.current_thread()

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return _is_vision_transformer(m) or super().is_leaf_module(m, module_qualified_name)

    def call_module(self, m: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if threading.current_thread() is not self._thread:
            return forward(*args, **kwargs)
        return super().call_module(m, forward, args, kwargs)


def traced_copy(encoder: nn.Module) -> fx.GraphModule:
    """Raises unless the encoder is one static graph in which no tensor changes behind a reader."""
    if has_hooks(encoder):
        raise ValueError("a rewrite would drop or move forward hooks")
    root = copy.deepcopy(encoder)
    with _ONE_AT_A_TIME:
        traced = fx.GraphModule(root, _Tracer().trace(root))
    for node in traced.graph.nodes:
        shared = _writes_in_place(traced, node) and not _owns_its_input(traced, node)
        if shared or node.kwargs.get("out") is not None:
            # A new memory layout would turn some views into copies, and lose the write.
            raise ValueError(f"{node} writes to a tensor that others may see")
    return traced


def is_shareable(traced: fx.GraphModule) -> bool:
    """Among threads. Not if the user's code still runs: a wrapped function or a parametrisation."""
    calls = (node.target for node in traced.graph.nodes if node.op == "call_function")
    parts = *calls, *(type(layer) for layer in traced.modules())
    return all(f"{part.__module__}.".startswith(_TRUSTED) for part in parts)


def layer_of(traced: fx.GraphModule, node: fx.Node) -> nn.Module | None:
    return traced.get_submodule(str(node.target)) if node.op == "call_module" else None


def give_layer(traced: fx.GraphModule, node: fx.Node, layer: nn.Module) -> None:
    """Under a new name, since the old layer may also be called elsewhere."""
    node.target = f"rewritten_{node.name}"
    traced.add_submodule(node.target, layer)


def private_input(node: fx.Node) -> fx.Node | None:
    """The node's first input, if nothing else reads it."""
    source = node.args[0] if node.args else None
    return source if isinstance(source, fx.Node) and len(source.users) == 1 else None


def _is_vision_transformer(module: nn.Module) -> bool:
    return type(module).__module__.startswith(_VISION_TRANSFORMERS)


def _writes_in_place(traced: fx.GraphModule, node: fx.Node) -> bool:
    if node.op not in ("call_function", "call_method"):
        return bool(getattr(layer_of(traced, node), "inplace", False))
    name = str(getattr(node.target, "__name__", node.target))
    return name.endswith("_") or name in _IN_PLACE_OPERATORS or bool(node.kwargs.get("inplace"))


def _owns_its_input(traced: fx.GraphModule, node: fx.Node) -> bool:
    """Whether a chain of single readers leads back to newly made memory."""
    while source := private_input(node):
        fresh = source.target in _FRESH_CALLS or type(layer_of(traced, source)) in _FRESH_LAYERS
        if fresh or source.op == "placeholder":
            return True
        node = source
    return False

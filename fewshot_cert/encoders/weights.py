"""Taking weights out of a module and putting them into one, however either was wrapped."""

import re
from collections.abc import Collection, Mapping

import torch
from torch import Tensor, nn

from fewshot_cert.encoders.modules import eager, eager_name, first_weight
from fewshot_cert.errors import InputError

# From the names in the hub's files and early 5.x releases of `transformers`, to later ones.
_RENAMED = {
    r"\.attention\.attention\.(q)uery\.": r".attention.\1_proj.",
    r"\.attention\.attention\.(k)ey\.": r".attention.\1_proj.",
    r"\.attention\.attention\.(v)alue\.": r".attention.\1_proj.",
    r"\.attention\.output\.dense\.": ".attention.o_proj.",
    r"(\.\d+)\.intermediate\.dense\.": r"\1.mlp.fc1.",
    r"(\.\d+)\.output\.dense\.": r"\1.mlp.fc2.",
    r"\.mlp\.weights_out\.": ".mlp.down_proj.",
}
_VIT_LAYERS = r"\bencoder\.layer\.(?=\d+\.)", "layers."
_JOINED, _HALVES = ".mlp.weights_in.", (".mlp.gate_proj.", ".mlp.up_proj.")


def stable_name(name: str) -> str:
    """What a weight is matched by: the same under any release, compiled or not."""
    name = re.sub(*_VIT_LAYERS, eager_name(name))
    for earlier, later in _RENAMED.items():
        name = re.sub(earlier, later, name)
    return name


def stable_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Under their stable names, with the matrices that earlier releases join taken apart."""
    stable: dict[str, Tensor] = {}
    for name, weight in weights.items():
        names = _stable_names(name)
        stable.update(zip(names, weight.chunk(2) if names[1:] else [weight], strict=False))
    return stable


def portable_weights(module: nn.Module) -> dict[str, Tensor]:
    """Separate, contiguous copies on the CPU."""
    weights = {}
    for name, value in eager(module).state_dict().items():
        if not isinstance(value, Tensor) or value.is_quantized or value.is_sparse:
            raise InputError(f"the encoder's {name!r} is not a plain tensor, so it can't be saved")
        weights[eager_name(name)] = value.cpu().contiguous().clone()
    return weights


def fill(module: nn.Module, weights: Mapping[str, Tensor], *, source: object) -> None:
    """Give the module exactly these weights, or leave it as it is and say what doesn't fit.

    They may lie under a prefix, such as the "module." of DataParallel. A module on the meta device
    takes the tensors themselves, and so their precision.
    """
    module = eager(module)
    own = module.state_dict()
    slots = stable_weights(own)
    given = _without_prefix(stable_weights(weights), slots, source)
    problems = [f"it lacks {name!r}" for name in slots if name not in given]
    for name, value in given.items():
        if (slot := slots.get(name)) is None:
            problems.append(f"the encoder has no {name!r}")
        elif not nn.parameter.is_lazy(slot) and value.shape != slot.shape:
            problems.append(f"{name!r} is {tuple(value.shape)}, not {tuple(slot.shape)}")
        elif value.is_floating_point() != slot.is_floating_point() or value.is_complex() != (
            slot.is_complex()
        ):
            problems.append(f"{name!r} is {value.dtype}, not {slot.dtype}")
    if problems:
        more = f", and {len(problems) - 1} more" * (len(problems) > 1)
        strangers = [name for name in given if name not in slots]
        more += f"; the file has {strangers[0]!r}" if strangers and slots.keys() - given else ""
        raise InputError(
            f"the weights in '{source}' don't fit the encoder: {problems[0]}{more}. Use the "
            "architecture that they were saved from"
        )
    parts = {name: [given[part] for part in _stable_names(name)] for name in own}
    whole = {name: torch.cat(p) if p[1:] else p[0] for name, p in parts.items()}
    module.load_state_dict(
        # `contiguous` would leave a weight with one channel channels-last, which rounds otherwise.
        {name: weight.flatten().contiguous().view(weight.shape) for name, weight in whole.items()},
        assign=first_weight(module).is_meta,
    )


def _stable_names(name: str) -> list[str]:
    name = stable_name(name)
    return [name.replace(_JOINED, half) for half in _HALVES] if _JOINED in name else [name]


def _without_prefix(
    given: dict[str, Tensor], wanted: Collection[str], source: object
) -> dict[str, Tensor]:
    """The part of the file that has all the wanted names. If there is none, all of it."""
    first = next(iter(wanted), "")
    prefixes = (name.removesuffix(first) for name in given if f".{name}".endswith(f".{first}"))
    whole = [p for p in prefixes if all(p + name in given for name in wanted)]
    if not whole or "" in whole:
        return given
    if not all(given[p + name].equal(given[whole[0] + name]) for p in whole[1:] for name in wanted):
        raise InputError(
            f"'{source}' holds several networks that could fit the encoder, under "
            f"{' and '.join(repr(p.rstrip('.')) for p in whole[:4])}: save the one that you mean "
            "in a file of its own"
        )
    return {
        name.removeprefix(whole[0]): v for name, v in given.items() if name.startswith(whole[0])
    }

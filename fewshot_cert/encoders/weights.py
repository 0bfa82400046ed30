"""Taking weights out of a module and putting them into one, on any device, compiled or not."""

from collections.abc import Mapping

from torch import Tensor, nn

from fewshot_cert.encoders.compiled import eager_name
from fewshot_cert.encoders.frozen import first_weight
from fewshot_cert.encoders.weight_names import stable_name
from fewshot_cert.errors import InputError


def portable_weights(module: nn.Module) -> dict[str, Tensor]:
    """Separate, contiguous copies on the CPU."""
    weights = {}
    for name, value in module.state_dict().items():
        if not isinstance(value, Tensor) or value.is_quantized or value.is_sparse:
            raise InputError(f"the encoder's {name!r} is not a plain tensor, so it can't be saved")
        weights[eager_name(name)] = value.cpu().contiguous().clone()
    return weights


def fill(module: nn.Module, weights: Mapping[str, Tensor], *, source: object) -> None:
    """Give the module exactly these weights, or leave it as it is and say what doesn't fit.

    A module on the meta device takes the tensors themselves, and so their precision.
    """
    own = module.state_dict()
    names = {stable_name(name): name for name in own}
    given = {stable_name(name): value for name, value in weights.items()}
    problems = [f"it lacks {name!r}" for name in names if name not in given]
    for name, value in given.items():
        if name not in names:
            problems.append(f"the encoder has no {name!r}")
            continue
        slot = own[names[name]]
        if not nn.parameter.is_lazy(slot) and value.shape != slot.shape:
            problems.append(f"{name!r} is {tuple(value.shape)}, not {tuple(slot.shape)}")
        elif value.is_floating_point() != slot.is_floating_point() or value.is_complex() != (
            slot.is_complex()
        ):
            problems.append(f"{name!r} is {value.dtype}, not {slot.dtype}")
    if problems:
        more = f", and {len(problems) - 1} more" * (len(problems) > 1)
        raise InputError(
            f"the weights in '{source}' don't fit the encoder: {problems[0]}{more}. Use the "
            "architecture that they were saved from"
        )
    module.load_state_dict(
        {names[name]: value.contiguous() for name, value in given.items()},
        assign=first_weight(module).is_meta,
    )

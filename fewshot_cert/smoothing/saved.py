"""What a saved classifier holds beside its encoder."""

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from fewshot_cert.encoders.checkpoint import Checkpoint
from fewshot_cert.encoders.modules import first_weight
from fewshot_cert.encoders.tensor_files import TensorFile
from fewshot_cert.errors import InputError
from fewshot_cert.images.reader import Frame, checked_shape
from fewshot_cert.inference.engine import Engine
from fewshot_cert.inference.guards import agree, rounding_tolerance
from fewshot_cert.inference.precision import Quantised
from fewshot_cert.smoothing.heads import Head
from fewshot_cert.smoothing.rejection import Calibration, Threshold
from fewshot_cert.smoothing.sampler import Sampler
from fewshot_cert.smoothing.support import SupportSet
from fewshot_cert.validation import OWN_PART, Strict, first_problem

_INT8 = "int8."
_AS_FLOAT = "give precision=float32, for its classes with the float network"
_BETWEEN_PRECISIONS = 0.7  # int8 is held to no more than resembling its float original
_BETWEEN_MACHINES = 1e-3  # how far another device's rounding may move an embedding


class SavedState(Strict):
    sigma: float
    rule: str
    bound: str
    head: str
    fixed: bool
    labels: list[int | str]  # one for each support embedding
    shape: list[int] | None
    # Format 1 has none of these.
    support_draws: int = 0
    frame: Frame = "crop"
    rounds_files: bool = True  # to 8 bits when it resizes them, which leaves no radius for a file
    trim: int | None = None
    reject: bool | Threshold | Calibration = False
    default_threshold: Threshold | None = None


def packed(state: SavedState, support: SupportSet, sampler: Sampler) -> TensorFile:
    tensors = {"support": support.embeddings()}
    if len(support.classes) > 1 or (support.classes and support.reject is not False):
        # Fitting it again could round differently
        head = support.head()
        tensors |= {"weights": head.weights, "biases": torch.from_numpy(head.biases)}
    if state.shape:
        tensors["witness"] = sampler.witness(state.shape)
    if isinstance(module := sampler.encoder.module, Quantised):
        tensors |= {_INT8 + name: part for name, part in module.engine.tensors.items()}
    return TensorFile(tensors, state.model_dump())


def unpacked(
    part: TensorFile, source: object, head: Head | None = None
) -> tuple[SavedState, SupportSet]:
    try:
        state = SavedState.model_validate(part.header)
        support = SupportSet(head or state.head, trim=state.trim, loaded=True)
        embeddings = _tensor(part, "support", len(state.labels), None)
        support.add(embeddings, state.labels)
        if (classes := len(support.classes)) > 1 or "weights" in part.tensors:
            weights = _tensor(part, "weights", classes, embeddings.shape[1])
            support.use_head(weights, _tensor(part, "biases", classes), fixed=state.fixed)
        support.reject, support.default_threshold = state.reject, state.default_threshold
        if state.shape is not None:
            checked_shape(state.shape)
            _tensor(part, "witness", 2, None)
    except (ValidationError, InputError) as error:
        raise InputError(f"'{source}' is damaged ({first_problem(error)}): get it again") from error
    if head and not state.head.startswith(OWN_PART):
        raise InputError(f"'{source}' was saved with the {state.head} head: leave out `head`")
    return state, support


def saved_network(checkpoint: Checkpoint, state: SavedState, source: object) -> nn.Module:
    """The file's int8 network, if it has one, or else its encoder."""
    assert checkpoint.classifier
    if not (tensors := checkpoint.classifier.under(_INT8)):
        return checkpoint.encoder
    if not first_weight(checkpoint.encoder).is_cpu:
        raise InputError(f"'{source}' is in int8, which runs on a CPU: {_AS_FLOAT}")
    try:
        return Quantised(checkpoint.encoder, Engine(**tensors), state.shape or ())
    except Exception as error:  # OpenVINO doesn't say what it raises
        raise InputError(f"can't read the int8 network in '{source}': {_AS_FLOAT}") from error


def require_same_function(
    part: TensorFile, state: SavedState, sampler: Sampler, source: object
) -> None:
    """Equal weights aren't enough: the code around them must compute the same."""
    tolerance = max(_BETWEEN_MACHINES, rounding_tolerance(sampler.encoder.dtype))
    if part.under(_INT8) and not isinstance(sampler.encoder.module, Quantised):
        tolerance = _BETWEEN_PRECISIONS
    witness = sampler.witness(state.shape, state.sigma) if state.shape else None
    if witness is not None and not agree(witness, part.tensors["witness"], tolerance):
        if isinstance(sampler.encoder.module, Quantised):
            raise InputError(
                f"'{source}' is in int8, and this processor or release of OpenVINO rounds it "
                f"differently, so it would be another classifier: enrol again, or {_AS_FLOAT}"
            )
        raise InputError(
            f"the weights in '{source}' fit this encoder, but it embeds images differently from "
            "the one that was saved: use the same class and settings, or enrol again"
        )


def _tensor(part: TensorFile, name: str, *shape: int | None) -> Tensor:
    tensor = part.tensors.get(name)
    if (
        tensor is None
        or tensor.dtype != torch.float64
        or tensor.ndim != len(shape)
        or any(size not in (None, found) for size, found in zip(shape, tensor.shape, strict=True))
        or not tensor.isfinite().all()
    ):
        raise InputError(f"its tensor {name!r} is missing or malformed")
    return tensor

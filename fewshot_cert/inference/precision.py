"""An encoder at another precision, which makes it another encoder."""

import copy
import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewshot_cert.encoders.architectures import OWN, describe, encoder_fingerprint
from fewshot_cert.encoders.checkpoint import precision_of
from fewshot_cert.encoders.modules import copy_if_faithful, eager, first_weight, in_eval_mode
from fewshot_cert.encoders.networks import ResNet6
from fewshot_cert.errors import InputError
from fewshot_cert.inference.batching import packed
from fewshot_cert.inference.engine import Engine, cached_engine, exported, import_quietly
from fewshot_cert.inference.forms import Cost, unit_length
from fewshot_cert.validation import first_problem

Precision = Literal["auto", "float64", "float32", "bfloat16", "float16", "int8"]

_CALIBRATION_IMAGES, _CHECKED_IMAGES = 32, 8
_SCALES = (2, 5, 11, 23, 47)  # patches to a side, in the layers of a calibration image
# The variance of int8's error, as a share of that between images, up to which `auto` takes it.
_HARMLESS_ERROR = 0.05


class Quantised(nn.Module):
    """An int8 network with static scales. Only gradients come from its float `stand_in`."""

    def __init__(self, stand_in: nn.Module, engine: Engine, shape: Sequence[int]) -> None:
        super().__init__()
        self.stand_in, self.engine, self.input_shape = stand_in, engine, tuple(shape)
        self.pooling = shape[1] // engine.shape[1]  # by which it first averages the pixels

    def forward(self, images: Tensor) -> Tensor:
        """Also takes images that are averaged already."""
        if images.requires_grad:
            return self.stand_in(images)
        is_averaged = list(images.shape[1:]) == self.engine.shape
        return self.engine(images if is_averaged else functional.avg_pool2d(images, self.pooling))


def at_precision(
    encoder: nn.Module, precision: str | None, *, sigma: float, shape: Sequence[int]
) -> nn.Module:
    """A copy that computes in that precision, on images of this shape; for None, the encoder.

    "auto" is float16 on a GPU. On a CPU it is int8 if that is faster and hardly changes the
    embeddings, and otherwise no change.
    """
    weight = first_weight(encoder)
    if precision == "int8" and not (weight.is_cpu and weight.dtype == torch.float32):
        raise InputError(
            "int8 is made from a float32 encoder on the CPU: choose another `precision`"
        )
    if precision in ("int8", "auto") and weight.is_cpu:
        is_possible = weight.dtype == torch.float32 and not isinstance(encoder, Quantised)
        found = is_possible and _quantised(
            encoder, tuple(shape), sigma, required=precision == "int8"
        )
        return found or encoder
    # float16 rounds an eighth as much as bfloat16.
    dtype = getattr(torch, "float16" if precision == "auto" else precision or "", weight.dtype)
    if dtype == weight.dtype:
        return encoder
    if (twin := copy_if_faithful(encoder)) is encoder:
        raise InputError(
            "this encoder can't be copied, so `precision` would change your own: cast it yourself, "
            f"with encoder.to({dtype})"
        )
    return twin.to(dtype)


def precision_name(encoder: nn.Module) -> str:
    return "int8" if isinstance(encoder, Quantised) else precision_of(encoder)


def cpu_has(*units: str) -> bool:
    return any(map(torch.cpu.get_capabilities().get, units))


def _quantised(
    encoder: nn.Module, shape: tuple[int, ...], sigma: float, *, required: bool
) -> Quantised | None:
    if (stand_in := copy_if_faithful(eager(encoder))) is eager(encoder):
        if required:
            raise InputError("an encoder with hooks or functions in it can't be made int8")
        return None
    images = _calibration_images(shape, sigma)
    network, pooling = _after_pooling(in_eval_mode(stand_in))
    images = functional.avg_pool2d(images, pooling)
    try:
        cost = Cost.of(network, images[:1])
    except Exception:  # the user's code; the checks on the encoder will say why
        return None
    # Without VNNI, int8 speeds up convolutions alone.
    has_units = cpu_has("avx512_vnni", "avx_vnni", "amx_int8")
    pays = has_units or (cpu_has("avx2") and cost.convolution_share > 0.8)
    if not (required or (pays and cost.is_worth_exporting)):
        return None
    held_out, calibration = images.tensor_split([_CHECKED_IMAGES])

    def make() -> Engine | None:
        try:
            engine = _calibrated(network, calibration, cost)
        except Exception as error:  # exporting runs the user's code, which can fail in any way
            if required:
                raise InputError(
                    f"this encoder can't be exported ({first_problem(error)}), and so can't be "
                    "made int8: leave out `precision`"
                ) from error
            return None
        with torch.no_grad():
            exact = unit_length(network(held_out.clone()).flatten(1))
        error_spread = (unit_length(engine(held_out).flatten(1)) - exact).var(dim=0).sum()
        is_harmless = error_spread <= _HARMLESS_ERROR * exact.var(dim=0).sum()
        return engine if required or is_harmless else None

    engine = cached_engine(
        [encoder_fingerprint(stand_in), cost.behaviour, shape, sigma, required], make
    )
    return Quantised(stand_in, engine, shape) if engine else None


def _calibrated(network: nn.Module, images: Tensor, cost: Cost) -> Engine:
    import_quietly("openvino")
    nncf, ranges = map(import_quietly, ("nncf", "nncf.quantization.range_estimator"))
    batches = [batch.numpy() for batch in packed([images], cost.engine_batch)]
    model = exported(network, torch.from_numpy(batches[0]))
    options = nncf.AdvancedQuantizationParameters(
        overflow_fix=nncf.OverflowFix.ENABLE,  # 7-bit weights, or sums would saturate without VNNI
        disable_bias_correction=True,
        # It multiplies the error of `photos` by twenty.
        smooth_quant_alphas=nncf.AdvancedSmoothQuantParameters(matmul=-1),
        activations_range_estimator_params=ranges.RangeEstimatorParametersSet.MINMAX,
    )
    with redirect_stdout(io.StringIO()):  # its progress bars
        quantised = nncf.quantize(
            model,
            nncf.Dataset(batches),
            subset_size=len(batches),
            preset=nncf.QuantizationPreset.MIXED,
            model_type=None if cost.convolution_share > 0.8 else nncf.ModelType.TRANSFORMER,
            advanced_parameters=options,
        )
    return Engine.of(quantised)


def _calibration_images(shape: tuple[int, ...], sigma: float) -> Tensor:
    """Noisy patchworks, from faint to harsh. No query or support image ever sets a scale."""
    generator, count = torch.Generator().manual_seed(0), _CALIBRATION_IMAGES + _CHECKED_IMAGES
    normal = partial(torch.randn, generator=generator)
    pattern = torch.zeros(count, *shape)
    for place, side in enumerate(_SCALES):
        layer = (normal(count, 1, side, side) + normal(count, shape[0], side, side) / 2) / side**0.4
        pattern += functional.interpolate(layer, shape[1:], mode=("bilinear", "nearest")[place % 2])
    brightness, contrast = torch.rand(2, count, 1, 1, 1, generator=generator)
    images = (0.1 + 0.8 * brightness + (0.03 + 0.5 * contrast) * pattern).clamp(0, 1)
    return images + sigma * normal(images.shape)


def _after_pooling(encoder: nn.Module) -> tuple[nn.Module, int]:
    """The rest of a network that starts by averaging whole blocks of pixels, and their side."""
    if isinstance(encoder, ResNet6) and describe(encoder)["name"] != OWN:
        side = getattr(encoder.blocks[0], "kernel_size", 1)
        if encoder.input_shape[1] % side == 0:
            (rest := copy.deepcopy(encoder)).blocks[0] = nn.Identity()
            return rest, side
    return encoder, 1

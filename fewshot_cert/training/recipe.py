"""The choices that shape training."""

from dataclasses import dataclass

from fewshot_cert.smoothing.heads import Head


@dataclass(frozen=True)
class Recipe:
    """The defaults add nothing to plain episodic training. `conf/train.yaml` explains each."""

    head: Head
    sigma: float
    noise_probability: float
    learning_rate: float
    temperature: float
    seed: int
    pretrain_scale: float = 10.0
    muon: bool = False
    warmup: int = 0
    crop: float = 0.0
    flip: bool = False
    copies: int = 1
    consistency: float = 0.0
    alignment: float = 0.0
    hinge: float = 0.0
    adversarial_radius: float = 0.0
    adversarial_steps: int = 1

"""Training an encoder with PyTorch Lightning: the module, its data and the callback."""

from typing import TYPE_CHECKING

from fewshot_cert import lazy_exports

if TYPE_CHECKING:
    from fewshot_cert.data.episodes import Episodes as Episodes
    from fewshot_cert.training.certification import CertificationCallback as CertificationCallback
    from fewshot_cert.training.datamodule import EpisodeDataModule as EpisodeDataModule
    from fewshot_cert.training.module import FewShotModule as FewShotModule
    from fewshot_cert.training.recipe import Recipe as Recipe
else:
    __all__, __getattr__ = lazy_exports(
        Episodes="data.episodes",
        CertificationCallback="training.certification",
        EpisodeDataModule="training.datamodule",
        FewShotModule="training.module",
        Recipe="training.recipe",
    )

"""The benchmarks: their classes, their layouts and where they are published."""

from dataclasses import dataclass
from importlib.resources import files

from fewshot_cert.data.download import Mirror, RemoteFile
from fewshot_cert.data.layouts import Layout, cifar100, pickles
from fewshot_cert.data.layouts.class_folders import alphabet_folders, class_folders
from fewshot_cert.data.layouts.tables import listed_birds, split_tables
from fewshot_cert.data.source import SPLITS, declared_splits


@dataclass(frozen=True)
class Benchmark:
    class_lists: dict[str, str]  # the folder of each choice of split; the first is the default
    images: int
    layouts: tuple[Layout, ...]  # in order of preference
    other_folders: tuple[str, ...]  # where other tools leave it, beside <data_root>/<name>
    mirrors: tuple[Mirror, ...]
    rotations: bool = False  # whether each quarter turn is a class of its own

    def classes(self, choice: str) -> dict[str, str]:
        """Each class, with its split."""
        folder = files(__package__) / "class_lists" / self.class_lists[choice]
        lists = {s: (folder / f"{s}.txt").read_text(encoding="utf-8").split() for s in SPLITS}
        return declared_splits(((c, split) for split in SPLITS for c in lists[split]), folder)


def _mirror(base: str, checksums: dict[str, str]) -> Mirror:
    return tuple(RemoteFile(f"{base}/{name}", checksum) for name, checksum in checksums.items())


# fmt: off
_MINI_IMAGENET = _mirror("https://zenodo.org/records/7978538/files", {
    "mini-imagenet-cache-train.pkl": "md5:ee4e80dc7b716f3ceec891d199b5277a",
    "mini-imagenet-cache-validation.pkl": "md5:c1145a80890b88d54a67d6e0022d53a5",
    "mini-imagenet-cache-test.pkl": "md5:389b6c59d348b2e1ae9610f00a5e6724",
})
_CIFAR_TORONTO = _mirror("https://www.cs.toronto.edu/~kriz", {
    "cifar-100-binary.tar.gz":
        "sha256:58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
})
_CIFAR_HUGGING_FACE = _mirror(
    "https://huggingface.co/datasets/uoft-cs/cifar100/resolve/"
    "aadb3af77e9048adbea6b47c21a81e47dd092ae5/cifar100", {
    "train-00000-of-00001.parquet":
        "sha256:694865d6b990e234804f01268586c41e88bcbbb75e20858432c05ad4081aca23",
    "test-00000-of-00001.parquet":
        "sha256:98776c529bb146a9c791229df74a5cf076be9b43d82dbbd334b6a7788d73dc68",
})
_CUB = {
    "CUB_200_2011.tgz": "sha256:0c685df5597a8b24909f6a7c9db6d11e008733779a671760afef78feb49bf081",
}
_OMNIGLOT = _mirror("https://github.com/brendenlake/omniglot/raw/master/python", {
    "images_background.zip":
        "sha256:ad41ab679c8b5d90b271ef46be6987cc81211774a695c29dcc5367b2b26ee640",
    "images_evaluation.zip":
        "sha256:1f61a8f3366785b057fc117d9228e78a16e3d976c8953b2a10fcc74cf0609cee",
})
# fmt: on

BENCHMARKS = {
    "mini_imagenet": Benchmark(
        class_lists={"ravi": "mini_imagenet"},
        images=60_000,
        layouts=(
            pickles.ren_pickles,
            pickles.metaoptnet_mini_imagenet,
            split_tables,
            class_folders,
        ),
        other_folders=("mini-imagenet", "miniImageNet", "miniimagenet", "MiniImagenet"),
        mirrors=(_MINI_IMAGENET,),
    ),
    "cifar_fs": Benchmark(
        class_lists={"bertinetto": "cifar_fs"},
        images=60_000,
        layouts=(
            cifar100.cifar_binary,
            cifar100.cifar_parquet,
            cifar100.cifar_python,
            pickles.metaoptnet_cifar,
            split_tables,
            class_folders,
        ),
        other_folders=("cifarfs", "CIFAR_FS", "CIFAR-FS", "cifar-100-binary", "cifar-100-python"),
        mirrors=(_CIFAR_TORONTO, _CIFAR_HUGGING_FACE),
    ),
    "cub": Benchmark(
        class_lists={"chen": "cub_chen", "paper": "cub_paper"},
        images=11_788,
        layouts=(listed_birds, split_tables, class_folders),
        other_folders=("cubirds200", "CUB_200_2011"),
        mirrors=(
            _mirror("https://data.caltech.edu/records/65de6-vp158/files", _CUB),
            _mirror("https://s3.amazonaws.com/fast-ai-imageclas", _CUB),
        ),
    ),
    "omniglot": Benchmark(
        class_lists={"vinyals": "omniglot"},
        images=32_460,
        layouts=(alphabet_folders,),
        other_folders=("omniglot-py",),
        mirrors=(_OMNIGLOT,),
        rotations=True,
    ),
}

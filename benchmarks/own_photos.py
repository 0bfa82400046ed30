"""What a user's own classifier promises, tried on real photos with the defaults of `photos`.

    python -m benchmarks.own_photos DATA/photos/test [--parts check answers]

The folder holds sets, and each set holds a folder for each class. `check` tries the check of a
support set. `answers` tries "none of these" and poisoned supports. All episodes have 5 shots.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from tabulate import tabulate
from torch import Tensor

from fewshot_cert import SmoothedClassifier, load_encoder
from fewshot_cert.data.photos import labelled_split
from fewshot_cert.evaluation.support_check import check_support
from fewshot_cert.images.files import subfolders

WAYS, SHOTS, SUPPORTS_A_CLASS, TRIALS, NAMED = 5, 5, 16, 200, 3
# None of these is among the frames that set the default threshold.
BLANKS = [[0.02] * 3, [0.2] * 3, [0.6] * 3, [0.98] * 3, [0.9, 0.5, 0.1], [0.2, 0.4, 0.7]]


@dataclass
class PhotoSet:
    supports: Tensor  # embeddings (classes, photos, D)
    queries: Tensor  # other photos (classes, photos, C, H, W)

    def episode(self, rng: np.random.Generator, ways: int) -> tuple[list[int], Tensor]:
        """Some classes, and their embeddings in a new order."""
        classes = rng.permutation(len(self.supports))[:ways].tolist()
        shuffled = [self.supports[k, rng.permutation(SUPPORTS_A_CLASS)] for k in classes]
        return classes, torch.stack(shuffled)


def photo_set(folder: Path, classifier: SmoothedClassifier, queries: int) -> PhotoSet:
    split = labelled_split(folder, "test", image_size=classifier.image_shape[1], channels=3)
    rng = np.random.default_rng(0)
    ids = [rng.permutation(each)[: SUPPORTS_A_CLASS + queries] for each in split.classes.values()]
    pixels = split.pixels(np.stack(ids))
    supports = [classifier.embed_supports(own[:SUPPORTS_A_CLASS], lambda _: None) for own in pixels]
    return PhotoSet(torch.stack(supports), pixels[:, SUPPORTS_A_CLASS:])


def enrol(classifier: SmoothedClassifier, embeddings: Tensor, labels: list[int]) -> None:
    for label in classifier.labels:
        classifier.remove(label)
    classifier.support.add(embeddings.flatten(0, 1), labels)


def checks(
    classifier: SmoothedClassifier, photos: PhotoSet, ways: int
) -> Iterator[tuple[str, float]]:
    rng = np.random.default_rng(0)
    for _ in range(TRIALS):
        classes, embeddings = photos.episode(rng, ways)
        labels = np.repeat(classes, SHOTS).tolist()
        enrol(classifier, embeddings[:, :SHOTS], labels)
        clean, head = check_support(classifier), classifier.fitted_head()
        others = zip(classes, embeddings[:, SHOTS:], strict=True)
        fresh = np.mean([head.best_label(each) == k for k, own in others for each in own])
        yield "the check's accuracy", clean.accuracy.value
        yield "accuracy on other photos", fresh
        yield "the interval holds it", clean.accuracy.low <= fresh <= clean.accuracy.high
        yield "clean photos that are named", len(clean.misfiled) / len(labels)
        yield "clean folders with any named", bool(clean.misfiled)
        moved = int(rng.integers(len(labels)))
        labels[moved] = int(rng.choice([k for k in classes if k != labels[moved]]))
        enrol(classifier, embeddings[:, :SHOTS], labels)
        suspects = [suspect.row for suspect in check_support(classifier).misfiled]
        yield f"a moved photo is among the first {NAMED}", moved in suspects[:NAMED]


def answers(
    classifiers: dict[str, SmoothedClassifier],
    photos: PhotoSet,
    foreign: Tensor,
    options: argparse.Namespace,
) -> Iterator[tuple[str, float]]:
    rng, budget = np.random.default_rng(0), {"max_samples": options.max_samples, "seed": 0}
    blanks = torch.tensor(BLANKS)[:, :, None, None].expand(-1, *foreign.shape[1:])
    for _ in range(options.episodes):
        classes, embeddings = photos.episode(rng, WAYS)
        for classifier in classifiers.values():
            enrol(classifier, embeddings[:, :SHOTS], np.repeat(classes, SHOTS).tolist())
        members = photos.queries[classes].flatten(0, 1)
        labels = np.repeat(classes, options.queries).tolist()
        cases = [(name, classifier, 0) for name, classifier in classifiers.items()]
        for name, classifier, poisoned in [*cases, ("trimmed, T = 1", classifiers["trimmed"], 1)]:
            found = classifier.certify(
                members, radius=0, expected=labels, poisoned=poisoned, **budget
            )
            for certificate, label in zip(found, labels, strict=True):
                yield f"right: {name}", certificate.label == label
        unseen = photos.queries[[k for k in range(len(photos.queries)) if k not in classes]]
        strangers = {"other sets": foreign, "unseen classes": unseen.flatten(0, 1), "blank": blanks}
        for name, images in strangers.items():
            some = images[rng.permutation(len(images))[: len(members)]]
            for certificate in classifiers["default"].certify(some, radius=0, **budget):
                yield f"{name}: given a class", certificate.outcome == "class"
                yield f"{name}: abstains", certificate.outcome == "abstain"


def show(title: str, columns: dict[str, Iterator[tuple[str, float]]]) -> None:
    """The mean of each figure in %, for each set and over the sets."""
    rows = defaultdict(lambda: defaultdict(list))
    for column, figures in columns.items():
        for name, value in figures:
            rows[name][column].append(100 * value)
    means = {name: {c: np.mean(v) for c, v in row.items()} for name, row in rows.items()}
    table = [{title: name, **row, "mean": np.mean([*row.values()])} for name, row in means.items()]
    print("\n" + tabulate(table, "keys", floatfmt=".1f"), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="+", default=["check", "answers"])
    parser.add_argument("--checkpoint", default="photos")
    parser.add_argument("--episodes", type=int, default=12, help="of each set, for `answers`")
    parser.add_argument("--queries", type=int, default=3, help="of each class")
    parser.add_argument("--max-samples", type=int, default=128, help="of each query")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    encoder = load_encoder(options.checkpoint).to(options.device)
    kinds = {"reject=false": {}, "default": {"reject": True}, "trimmed": {"head": "trimmed"}}
    classifiers = {n: SmoothedClassifier(encoder, progress=False, **o) for n, o in kinds.items()}
    plain = classifiers["reject=false"]
    sets = {f.name: photo_set(f, plain, options.queries) for f in subfolders(options.folder)}
    for ways in (WAYS, 20) if "check" in options.parts else ():
        large = {name: each for name, each in sets.items() if len(each.supports) >= ways}
        show(f"{ways} classes", {name: checks(plain, each, ways) for name, each in large.items()})
    if "answers" in options.parts:
        columns = {}
        for name, each in sets.items():
            foreign = [other.queries.flatten(0, 1) for other in sets.values() if other is not each]
            columns[name] = answers(classifiers, each, torch.cat(foreign), options)
        show("answers", columns)


if __name__ == "__main__":
    main()

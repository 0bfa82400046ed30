"""False accepts under PGD, over repeated calibrations that allow for the attack or ignore it.

    python -m benchmarks.impostors --data-root DATA

One test class of CIFAR-FS is enrolled, and images of the others are the impostors. Each calibration
takes new ones. Other impostors are attacked so as to bring them near the class.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from tabulate import tabulate

from fewshot_cert import UNKNOWN, SmoothedClassifier, load_encoder
from fewshot_cert.data.catalogue import open_dataset
from fewshot_cert.evaluation.attacks import AttackBudget, Attacker

SHOTS, IMPOSTORS, FALSE_ACCEPT = 5, 60, 0.05
ATTACKED, MEMBERS, MOST_DRAWS = 50, 20, 512
# Far above any impostor's nearness, so that the attack presses on all the way.
THRESHOLD_TO_REACH, EFFORT = 0.99, AttackBudget(draws=16, steps=5, final_steps=5, restarts=0)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data-root", type=Path)
    parser.add_argument("--calibrations", type=int, default=20, help="each with another class")
    parser.add_argument("--radius", type=float, default=0.25, help="of the attack")
    options = parser.parse_args()
    dataset = open_dataset("cifar_fs", data_root=options.data_root, image_size=32, channels=3)
    split, encoder, rng = dataset.splits["test"], load_encoder("cifar_fs"), np.random.default_rng(0)
    classes, rates = list(split.classes.values()), {options.radius: [], 0: []}
    for seed in range(options.calibrations):
        own = classes[seed % len(classes)]
        members = split.pixels(rng.permutation(own)[: SHOTS + MEMBERS])
        others = rng.permutation(np.concatenate([ids for ids in classes if ids is not own]))
        known, new = split.pixels(others[: IMPOSTORS + ATTACKED]).tensor_split([IMPOSTORS])
        classifier = SmoothedClassifier(encoder, reject=THRESHOLD_TO_REACH, progress=False)
        classifier.enroll(members[:SHOTS], ["member"] * SHOTS)
        attackers = (Attacker(classifier, each, UNKNOWN, effort=EFFORT, seed=seed) for each in new)
        attacked = torch.stack([attacker.strong_pgd(options.radius) for attacker in attackers])
        for radius, found in rates.items():
            classifier.calibrate(known, false_accept=FALSE_ACCEPT, radius=radius, seed=seed)
            trials = attacked, members[SHOTS:]
            labels = (
                classifier.predict(each, max_samples=MOST_DRAWS, seed=seed) for each in trials
            )
            found.append([100 * each.count("member") / len(each) for each in labels])
    rows = []
    for radius, found in rates.items():
        errors = np.std(found, axis=0, ddof=1) / len(found) ** 0.5
        cells = zip(np.mean(found, axis=0), errors, strict=True)
        rows.append([radius, *(f"{mean:.1f} ± {error:.1f}" for mean, error in cells)])
    print(tabulate(rows, ["calibrated for r", "attacked impostors accepted", "members accepted"]))


if __name__ == "__main__":
    main()

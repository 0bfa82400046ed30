"""Settings under which the command's analyses of the test checkpoint take a moment."""

import json

SMALL = ("ways=2", "episodes=2", "n=50", "max_samples=100", "certifier=median", "sigma=0.05")
_OWN = {
    "attacks": ("radii=[8]", "methods=[random,pgd]"),
    "audit": ("bisections=1", "examples=1"),
    "randomized": ("radii=[0.1]",),
}
_CHEAP = ("judge_samples=64", "effort.draws=2", "effort.final_steps=2", "effort.restarts=0")


def quick(*names):
    own = [f"{name}.{setting}" for name in names for setting in (*_CHEAP, *_OWN[name])]
    return ("logger=csv", f"analysis=[{','.join(names)}]", *own)


FAILING_AUDIT = (*quick("audit"), "audit.searched_episodes=0")  # once its radii are inflated


def analysed(folder, name):
    return json.loads((folder / f"{name}.json").read_text())

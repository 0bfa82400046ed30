"""How often each bound and call is wrong, where the truth is known exactly.

    python -m benchmarks.coverage

Exits non-zero if any is wrong more often than α explains.
"""

import argparse
import statistics
import sys

from scipy.stats import binom
from tabulate import tabulate

from fewshot_cert.smoothing.certifiers import CERTIFIERS
from tests.exact_truth import CASES, Tally, run_trials

CALLS = ("predict", "n", "radius")


def closeness(tally: Tally) -> str:
    if not tally.radii or not tally.true_radius:
        return "–"
    return f"{statistics.median(tally.radii) / tally.true_radius:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--alpha", type=float, default=0.1)
    options = parser.parse_args()

    errors, radii, worst = [], [], 0
    for name, case in CASES.items():
        tallies = run_trials(case, trials=options.trials, alpha=options.alpha, max_samples=200)
        worst = max(worst, *(tally.wrong for tally in tallies.values()))
        shares = {key: f"{100 * t.wrong / t.trials:.1f}" for key, t in tallies.items()}
        errors.append([name, *(" / ".join(shares[b, call] for call in CALLS) for b in CERTIFIERS)])
        radii.append([name, *(closeness(tallies[bound, "n"]) for bound in CERTIFIERS)])
        print(f"{name}: done", file=sys.stderr)

    print(f"Wrong certificates in %, {options.trials:,} trials a case, α = {options.alpha}")
    print("predict / certify(n=100) / certify(radius=the truth), each with max_samples = 200")
    print(tabulate(errors, ["case", *CERTIFIERS], "github"))
    print("\nMedian radius of certify(n=100), as a share of the true one")
    print(tabulate(radii, ["case", *CERTIFIERS], "github", disable_numparse=True))
    if worst > binom.isf(1e-4, options.trials, options.alpha):
        sys.exit(f"unsound: {worst} wrong certificates in {options.trials} trials")


if __name__ == "__main__":
    main()

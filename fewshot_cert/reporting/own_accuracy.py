"""How good a user's own classifier is, as tables: by its supports, and on labelled photos."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from fewshot_cert.evaluation.support_check import SupportCheck, proportion
from fewshot_cert.protocol.intervals import Estimate
from fewshot_cert.reporting.exhibits import Table
from fewshot_cert.smoothing.certificate import Certificate
from fewshot_cert.smoothing.fitted import Label

_FEW_SHOTS, _WEAK = 3, 0.7
_MOST_CLASSES_IN_A_MATRIX, _MOST_ROWS = 20, 200
STRANGERS = "(not enrolled)"


class Scored(NamedTuple):
    truth: str | None  # None for a stranger
    certificate: Certificate

    @property
    def is_right(self) -> bool:
        found = self.certificate
        return found.outcome == "class" and str(found.label) == self.truth


def score_summary(scored: Sequence[Scored], radii: Sequence[float]) -> dict[str, Any]:
    """Shares of all the members, with abstentions and UNKNOWN as failures; and of the strangers."""
    members = [each for each in scored if each.truth is not None]
    strangers = [each.certificate.outcome for each in scored if each.truth is None]
    reached = [each.certificate.radius for each in members if each.is_right]

    def share(hits: int, trials: int) -> dict[str, float] | None:
        return asdict(found) if (found := proportion(hits, trials)) else None

    return {
        "members": len(members),
        "accuracy": share(len(reached), len(members)),
        "radii": list(radii),
        "certified_accuracy": [share(sum(r > at for r in reached), len(members)) for at in radii],
        "strangers": len(strangers),
        "false_accepts": share(strangers.count("class"), len(strangers)),
    }


def accuracy_table(summary: Mapping[str, Any]) -> Table:
    shares = zip(summary["radii"], summary["certified_accuracy"], strict=True)
    rows = [
        (f"right, of {summary['members']:,}", summary["accuracy"]),
        *((f"right and certified at radius {radius:g}", share) for radius, share in shares),
        (f"strangers given a class, of {summary['strangers']:,}", summary["false_accepts"]),
    ]
    cells = [[name, _percent(Estimate(**share))] for name, share in rows if share]
    note = "Over all your classes at once. Brackets hold 95% intervals."
    return Table("accuracy", "Accuracy", note, ["", "%"], cells)


def confusion_table(scored: Sequence[Scored], labels: Sequence[Label]) -> Table:
    """A matrix or, for many classes, the commonest mistakes."""

    def answer(found: Certificate) -> str:
        return str(found.label) if found.outcome == "class" else f"({found.outcome})"

    counts = Counter((each.truth or STRANGERS, answer(each.certificate)) for each in scored)
    if len(labels) > _MOST_CLASSES_IN_A_MATRIX:
        rows = [[*pair, str(n)] for pair, n in counts.most_common() if pair[0] != pair[1]]
        header = ["true class", "answer", "photos"]
        return Table("confusions", "Confusions", "The commonest first.", header, rows[:_MOST_ROWS])
    truths = [name for name in (*map(str, labels), STRANGERS) if any(t == name for t, _ in counts)]
    answers = [*map(str, labels), *sorted({a for _, a in counts} - {*map(str, labels)})]
    rows = [[truth, *(str(counts[truth, each] or "·") for each in answers)] for truth in truths]
    note = "A row for each true class, and a column for each answer."
    return Table("confusions", "Confusion matrix", note, ["", *answers], rows)


def check_table(check: SupportCheck, shots: Mapping[Label, int]) -> Table:
    """The weakest classes come first."""
    taken_for = defaultdict(list)
    for label, other, count in check.confusions:
        taken_for[label].append(f"{other} ({count})")
    rows = []
    for label, share in sorted(check.by_class.items(), key=lambda c: c[1].value if c[1] else -1):
        is_weak = shots[label] < _FEW_SHOTS or (share and share.value < _WEAK)
        advice = "add more shots" if is_weak else ""
        rows.append(
            [
                str(label),
                str(shots[label]),
                _percent(share),
                ", ".join(taken_for[label][:3]),
                advice,
            ]
        )
    rows = [["(all classes)", f"{sum(shots.values()):,}", _percent(check.accuracy), "", ""], *rows]
    note = (
        "Each support image is labelled without its own help, and so with one shot fewer than a "
        "new photo gets. Brackets hold 95% intervals."
    )
    header = ["class", "shots", "right, %", "taken for", ""]
    return Table("check", "Leave-one-out accuracy", note, header, rows[:_MOST_ROWS])


def sigma_table(shares: Mapping[float, tuple[float, float]], radius: float, best: float) -> Table:
    rows = [
        [f"{sigma:g}" + ", recommended" * (sigma == best), *(f"{100 * s:.0f}" for s in found)]
        for sigma, found in shares.items()
    ]
    note = "Estimated from a few draws of each support image. Noise trades accuracy for radius."
    header = ["σ", "right, %", f"right and certified at radius {radius:g}, %"]
    return Table("sigmas", "Choosing σ", note, header, rows)


def _percent(share: Estimate | None) -> str:
    if not share or share.low is None or share.high is None:
        return "–"
    return f"{100 * share.value:.0f} [{100 * share.low:.0f}, {100 * share.high:.0f}]"

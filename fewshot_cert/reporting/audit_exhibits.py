"""The audit's verdict, its radii against the attack's, and its examples."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from fewshot_cert.evaluation.audit import unpacked_picture
from fewshot_cert.evaluation.tasks import Json
from fewshot_cert.reporting.exhibits import Chart, Exhibit, Table
from fewshot_cert.reporting.panels import legend_below, panels, rule_name
from fewshot_cert.smoothing.certificate import rounded_down

_LONGEST_LABEL = 18
_NOTE = (
    "Each certificate is attacked just inside its radius, and is broken if the label changes "
    "there. It is overstated if the label holds, but fresh draws rule out its radius. A search "
    "then goes outward until the label changes. The ratio of the radii is a median, with its "
    "quartiles."
)


def audit_exhibits(summary: Json) -> list[Exhibit]:
    """From what `summarise_audit` gave."""
    exhibits: list[Exhibit] = [_table(summary)]
    if searched := [result for result in summary["results"] if result["radius_pairs"]]:
        exhibits.append(_radii(searched))
    if summary["examples"]:
        exhibits.append(_examples(summary["examples"]))
    return exhibits


def audit_comparison(runs: Mapping[str, Json]) -> list[Exhibit]:
    """The verdicts of several named runs. Each run's own report has its examples."""
    rows = [
        [run, rule_name(result), f"{result['sigma']:g}", *_facts(result, summary).values()]
        for run, summary in runs.items()
        for result in summary["results"]
    ]
    first = next(iter(runs.values()))
    header = ["run", "rule", "σ", *_facts(first["results"][0], first)]
    return [Table("audit", "Audit of the certificates", _NOTE, header, rows)]


def audit_verdict(summary: Json) -> str:
    """One sentence, for the terminal too."""
    counts = "; ".join(
        f"{rule_name(r)}, {r['broken']:,} of {r['certificates']:,} certificates broken"
        + (f" and {r['overstated']:,} overstated" if r.get("overstated") else "")
        + ("" if r["passed"] else f" (α explains {r['explained']:,} at most, counted by image)")
        for r in summary["results"]
    )
    inflation = summary["options"]["inflation"]
    inflated = f" with radii inflated {inflation:g} times on purpose" if inflation != 1 else ""
    return f"The audit {'passed' if summary['passed'] else 'FAILED'}{inflated}: {counts}."


def _facts(result: Json, summary: Json) -> dict[str, str]:
    counts = {
        "certificates": result["certificates"],
        "broken": result["broken"],
        "overstated": result.get("overstated"),  # 0.1.0 made no recount
        "images at fault": result["broken_images"],
        "images that α explains": result["explained"],
        "abstained inside": result["abstained_inside"],
        "searched outward": result["searched"],
        "label changed": len(result["radius_pairs"]),
    }
    quartiles = result["ratio_quartiles"]
    ratio = "{1:.2f} [{0:.2f}, {2:.2f}]".format(*quartiles) if quartiles else "–"
    inflation = summary["options"]["inflation"]
    inflated = f" with radii × {inflation:g}" if inflation != 1 else ""
    return {
        "verdict": ("passed" if result["passed"] else "FAILED") + inflated,
        **{name: "–" if count is None else f"{count:,}" for name, count in counts.items()},
        "certified ÷ attack's radius": ratio,
    }


def _table(summary: Json) -> Table:
    each = [_facts(result, summary) for result in summary["results"]]
    rows = [[name, *(facts[name] for facts in each)] for name in each[0]]
    header = ["", *map(rule_name, summary["results"])]
    return Table("audit", "Audit of the certificates", _NOTE, header, rows)


def _radii(results: list[Json]) -> Chart:
    figure, every = panels([rule_name(result) for result in results])
    furthest = 1.05 * max(np.max(result["radius_pairs"]) for result in results)
    for axes, result in zip(every, results, strict=True):
        certified, attack = np.array(result["radius_pairs"]).T
        ends = [0, furthest]
        axes.fill_between(ends, ends, furthest, color="tab:red", alpha=0.12, label="broken")
        axes.scatter(attack, certified, s=14, label="a certificate")
        axes.set(xlabel="the attack's ℓ2 radius", ylabel="certified radius", xlim=ends, ylim=ends)
    legend_below(figure)
    note = (
        "The true radius lies between the two. A point above the diagonal is a broken certificate."
    )
    return Chart("audit_radii", "Certified radius against the nearest change found", note, figure)


def _examples(examples: list[Json]) -> Chart:
    columns = min(2, len(examples))
    rows = -(-len(examples) // columns)
    figure = Figure(figsize=(6 * columns, 2.5 * rows), layout="constrained")
    parts = figure.subfigures(rows, columns, squeeze=False, wspace=0.06, hspace=0.1).flat
    for part, example in zip(parts, examples, strict=False):
        part.suptitle(
            f"{rule_name(example)}: certified {rounded_down(example['radius'], 3)}, "
            f"changed at {example['attack_radius']:.3f}{', BROKEN' if example['broken'] else ''}",
            fontsize="medium",
        )
        captions = {
            "clean": f"clean: {_short(example['prediction'])}\n(truly {_short(example['label'])})",
            "noisy": f"one draw, σ = {example['sigma']:g}",
            "attacked": f"attacked: {_short(example['attack_label'])}",
        }
        for axes, (name, caption) in zip(part.subplots(1, 3), captions.items(), strict=True):
            pixels = unpacked_picture(example["pictures"][name])
            shown = pixels.transpose(1, 2, 0) if len(pixels) == 3 else pixels.mean(axis=0)
            axes.imshow(shown, cmap="gray", vmin=0, vmax=255, interpolation="nearest")
            axes.set(xticks=[], yticks=[], anchor="N")
            axes.set_xlabel(caption, fontsize="small", parse_math=False)
    note = "Both radii are ℓ2 distances. The noisy image is clipped only to be shown."
    return Chart("audit_examples", "Examples from the audit", note, figure, shows_images=True)


def _short(label: str | int) -> str:
    text = str(label)
    return text if len(text) <= _LONGEST_LABEL else f"…{text[1 - _LONGEST_LABEL :]}"

"""Several labels: each one's verdict, and how they relate."""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from linlens.records.concepts import ManyProbes
from linlens.records.probe import ProbeResult
from linlens.records.text import counted
from linlens.report import screen
from linlens.report.document import Columns, Document, Findings, Plot, Prose, Section, Table
from linlens.report.documents import coordinates
from linlens.report.documents.probe import reproduction
from linlens.report.formatting import METRICS, MISSING, interval, number, phrase, proof, score
from linlens.report.plots import marks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LABELS_ON_SCREEN, _PAIRS_ON_SCREEN, _PAIRS_ON_PAGE = 8, 3, 60
_SPARSE_ON_SCREEN = 3
_MOST_NAMED = 30

_LIMITS = (
    "A small angle or a large cost shows that two labels are read from overlapping directions. Labels that "
    "are correlated overlap in any representation, and none of this shows that a model uses them."
)


def summary(result: ManyProbes) -> str:
    labels, pairs = _labels(result), _pairs(result, _PAIRS_ON_SCREEN)
    shown = [row[:5] for row in labels.rows[:_LABELS_ON_SCREEN]]
    head = [*screen.wrapped(_headline(result)), ""]
    head += screen.table(Table("", labels.columns[:5], "llrrr", shown), widest=18)
    if more := len(labels.rows) - len(shown):
        head.append(f"... and {counted(more, 'more label')}.")
    if sparse := [(name, _best_few(one)) for name, one in result.results.items() if one.sparse]:
        head += screen.facts(sparse[:_SPARSE_ON_SCREEN], most=1)
    if pairs.rows:
        closest = Table("", ["closest pairs", *pairs.columns[1:]], pairs.align, pairs.rows)
        head += ["", *screen.table(closest, widest=24)]
    if result.interference is not None and (cost := _largest_cost(result)):
        head += screen.wrapped(cost)
    head += [line for note in result.notes for line in screen.wrapped(note)]
    return screen.with_findings(head, result.findings, [])


def document(result: ManyProbes) -> Document:
    first = next(iter(result.results.values()))
    codes = {one.verdict.code for one in result.results.values()}
    held = {"test_set": "the given test set", "split": "one split", "nested": "nested cross-validation"}
    return Document(
        "Probes",
        f"{counted(len(result.names), 'label')} in {counted(first.features, 'feature')}, all scored by "
        f"{held[first.protocol.evaluation]}.",
        verdict=_headline(result),
        tone="good" if codes == {"accessible"} else "neutral",
        reasons=[_LIMITS] if len(result.names) > 1 else [first.verdict.limits],
        sections=[
            Section("Findings", [Findings(result.findings), *map(Prose, result.notes)]),
            Section("Each label", [_labels(result)]),
            Section("Directions", [_angles(result), _pairs(result, _PAIRS_ON_PAGE)]),
            Section("Erasing one label", [_interference(result), _costs(result)]),
            Section("Which coordinates carry each", [_sparse(result)]),
            Section("Reproduce", reproduction(result.reproduce)),
        ],
    )


def _headline(result: ManyProbes) -> str:
    counts, total = Counter(one.verdict.code for one in result.results.values()), len(result.names)
    weak = f", and {counts['weak']:,} more weakly" * bool(counts["weak"])
    return (
        f"{counts['accessible']:,} of {counted(total, 'label')} "
        f"{'is' if counts['accessible'] == 1 else 'are'} linearly accessible under this set-up{weak}."
    ) + " The verdicts are corrected for their number." * (total > 1)


def _labels(result: ManyProbes) -> Table:
    probes = result.results
    columns: Columns[str] = {
        "label": str,
        "verdict": lambda name: phrase(probes[name].verdict.code),
        "held out": lambda name: f"{METRICS[probes[name].test.metric]} {score(probes[name].test.score)}",
        "95% interval": lambda name: interval(probes[name].test.interval),
        "constant": lambda name: score(next(iter(probes[name].controls.values())).score),
        "AUROC": lambda name: score(getattr(probes[name].test, "auroc", None)),
        "rows": lambda name: f"{probes[name].rows:,}",
        "C": lambda name: number(probes[name].C),
        "certificate": lambda name: proof(probes[name].certificate),
    }
    caption = "Each interval is the label's own, not corrected."
    return Table.of(probes, columns, "nlrrrrrrl", caption, wide=True)


def _best_few(probe: ProbeResult) -> str:
    last, chosen = probe.sparse[-1], coordinates.chosen_names(probe.sparse)
    scores = f"{METRICS[last.metric]} {score(last.score)} (random {score(last.random)})"
    return f"k = {last.k:,}: {scores} from {chosen}"


def _degrees(angle: float) -> str:
    return MISSING if np.isnan(angle) else f"{angle:.0f}"


def _pairs(result: ManyProbes, most: int) -> Table:
    rows, names = [], result.names
    angles, halves, correlation = result.angles, result.split_half_angles, result.label_correlation
    if angles is not None and halves is not None and correlation is not None:
        pairs = np.triu_indices(len(names), 1)
        for i, j in np.transpose(pairs)[np.argsort(halves[pairs], kind="stable")[:most]]:
            floors = f"{_degrees(halves[i, i])}, {_degrees(halves[j, j])}"
            figures = [_degrees(angles[i, j]), _degrees(halves[i, j]), floors, score(correlation[i, j])]
            rows.append([f"{names[i]}, {names[j]}", *figures])
    caption = (
        "In degrees, the closest first. Probes of the same rows share their noise, so compare the angle "
        "across halves with the floors: each label's angle with itself across halves. The correlation is the "
        "labels' own."
    )
    columns = ["labels", "angle", "across halves", "floors", "correlation"]
    return Table("Pairs of labels", columns, "nrrrr", rows, caption)


def _largest_cost(result: ManyProbes) -> str:
    assert result.interference is not None and result.interference_intervals is not None
    low = np.where(np.eye(len(result.names), dtype=bool), np.nan, result.interference_intervals[..., 0])
    low[[not one.verdict.is_claim for one in result.results.values()]] = np.nan
    if np.isnan(low).all():
        return ""
    if np.nanmax(low) <= 0:
        return "Erasing one label is not shown to cost any other's probe."
    i, j = np.unravel_index(np.nanargmax(low), low.shape)
    return (
        f"Erasing {result.names[i]} costs {result.names[j]} {score(result.interference[i, j])} of "
        f"{METRICS[result.metrics[j]]} ({interval(result.interference_intervals[i, j])}), the clearest cost."
    )


def _matrix(result: ManyProbes, shades: np.ndarray, texts: np.ndarray, axes: Axes) -> None:
    marks.heat(axes, 0.75 * shades)
    if len(result.names) <= _MOST_NAMED:
        marks.named_matrix(axes, result.names, result.names, texts, upright=3)


def _angles(result: ManyProbes) -> Plot | None:
    if (angles := result.split_half_angles) is None or len(angles) < 2:
        return None
    draw = partial(_matrix, result, 1 - angles / 90, np.vectorize(_degrees)(angles))
    caption = (
        "Between probes fitted on different halves of the training rows. The diagonal is the noise floor."
    )
    return Plot("angles", "Angles, in degrees", caption, draw, 3.2)


def _interference(result: ManyProbes) -> Plot | None:
    if (costs := result.interference) is None:
        return None

    def draw(axes: Axes) -> None:
        _matrix(result, costs / (np.nan_to_num(costs).max() or 1), np.vectorize(score)(costs), axes)
        axes.set(xlabel="probed", ylabel="erased")

    caption = "The diagonal shows how much of a label its own erasure removed on new rows."
    return Plot("interference", "What erasing a label costs each probe", caption, draw, 3.2)


def _costs(result: ManyProbes) -> Table | None:
    costs, intervals, before = result.interference, result.interference_intervals, result.unerased
    if costs is None or intervals is None or before is None:
        return None
    pairs = sorted(np.ndindex(costs.shape), key=lambda pair: -np.nan_to_num(costs[pair], nan=-np.inf))
    columns: Columns[tuple[int, ...]] = {
        "erased": lambda pair: result.names[pair[0]],
        "probed": lambda pair: result.names[pair[1]],
        "before": lambda pair: f"{METRICS[result.metrics[pair[1]]]} {score(before[pair[1]])}",
        "cost": lambda pair: score(costs[pair]),
        "95% interval": lambda pair: interval(intervals[pair]),
    }
    caption = (
        "The largest first. Half of the training rows fit the eraser (LEACE), the other half the probe, and "
        "the held-out rows score it. Each interval is paired, and not corrected for their number."
    )
    return Table.of(pairs[:_PAIRS_ON_PAGE], columns, "nnrrr", caption, "Each cost", folded=len(pairs) > 16)


def _sparse(result: ManyProbes) -> Table:
    rows = [
        [name, *(said for _, said in coordinates.summary_pairs(one.sparse))]
        for name, one in result.results.items()
        if one.sparse
    ]
    return Table("", ["label", "held out", "in the order of choice"], "npp", rows, wide=True)

"""Tables and lines of figures that the terminal and the page have in common."""

from __future__ import annotations

from linlens.records.inspection import Inspection
from linlens.records.probe import ProbeResult
from linlens.records.scores import ClassScores, Control, Scores
from linlens.records.sweep import SweepResult
from linlens.records.text import counted
from linlens.report.document import Table
from linlens.report.formatting import (
    METRICS,
    class_name,
    feature_name,
    interval,
    number,
    percent,
    phrase,
    score,
)

_CONTROL_NAMES = {"majority": "majority class", "mean": "constant mean", "covariance": "covariance direction"}


def compared_scores(result: ProbeResult | SweepResult) -> dict[str, Scores | Control]:
    """The probe's held-out score, and then those that it is read against, by their names in a report."""
    named = {_CONTROL_NAMES.get(key, phrase(key)): control for key, control in result.controls.items()}
    if isinstance(result, ProbeResult) and (other := result.versus):
        named["other features"] = Control(
            "", result.test.metric, other.score, other.interval, other.difference
        )
    return {"probe": result.test, **named}


def score_table(entries: dict[str, Scores | Control]) -> Table:
    rows = [[name, score(one.score), interval(one.interval), "", ""] for name, one in entries.items()]
    for row, one in zip(rows, entries.values(), strict=True):
        if isinstance(one, Control):
            row[3:] = score(one.advantage.value, signed=True), interval(one.advantage.interval, signed=True)
    columns = ["held out", METRICS[entries["probe"].metric], "95% interval", "probe's lead", "95% interval"]
    return Table("", columns, "lrrrr", rows, marked=0)


def other_scores(test: Scores) -> list[tuple[str, str, str]]:
    """Each further figure that exists, as its key, its name and its value."""
    if isinstance(test, ClassScores):
        keys = (
            "balanced_accuracy",
            "macro_f1",
            "auroc",
            "average_precision",
            "log_loss",
            "calibration_error",
        )
        names = {key: METRICS.get(key, phrase(key)) for key in keys}
    else:
        names = {"rmse": "RMSE", "mae": "MAE", "pearson": "Pearson r", "spearman": "Spearman rho"}
    write = score if isinstance(test, ClassScores) else number
    values = {key: getattr(test, key) for key in names}
    return [(key, names[key], write(value)) for key, value in values.items() if value is not None]


def data_size(rows: int, features: int, classes: int | None) -> str:
    target = f", {counted(classes, 'class', 'classes')}" if classes else ""
    return f"{counted(rows, 'row')} x {counted(features, 'feature')}{target}"


def probe_extras(result: ProbeResult) -> list[tuple[str, str]]:
    """The single figures that a probe gives only on request, or only when they arise."""
    pairs = []
    if overlap := result.overlap:
        rest = f"the others score {score(overlap.score)} ({interval(overlap.interval)})"
        pairs.append(("repeated rows", f"{overlap.rows:,} held out; {rest}"))
    if selectivity := result.selectivity:
        pairs.append(("selectivity", f"{score(selectivity.value)} ({interval(selectivity.interval)})"))
    if permutation := result.permutation:
        count = counted(permutation.count, "permutation")
        pairs.append(("permutation", f"p = {number(permutation.p_value)} from {count}"))
    if length := result.code_length:
        pairs.append(("code length", f"{number(length.bits)} bits, compression {number(length.compression)}"))
    return pairs


def inspection_facts(inspection: Inspection) -> list[tuple[str, str]]:
    statistics = inspection.statistics
    pairs = []
    if norms := statistics.norms:
        extremes = f"from {number(norms.minimum)} to {number(norms.maximum)}"
        pairs.append(("norms", f"median {number(norms.median)}, {extremes}"))
    if scales := statistics.scales:
        widest = feature_name(scales.widest, inspection.feature_names)
        ratio = f", widest {number(scales.ratio)} times that (coordinate {widest})" if scales.ratio else ""
        pairs.append(("scales", f"median deviation {number(scales.median)}{ratio}"))
    if cosines := statistics.cosines:
        centred = statistics.centred_cosines
        after = f", {score(centred.mean)} after centring" if centred else ""
        pairs.append(("cosines", f"mean {score(cosines.mean)}{after}"))
    if spectrum := statistics.spectrum:
        ranks = (
            f"participation ratio {number(spectrum.participation_ratio)}, RankMe {number(spectrum.rankme)}"
        )
        pairs.append(("spectrum", f"first component {percent(spectrum.top_share)}, {ranks}"))
    if classes := statistics.classes:
        pairs.append(
            ("classes", f"{classes.count:,}, the largest with {percent(classes.majority_share)} of the rows")
        )
    if model := statistics.model:
        said = f"scores {number(model.scores.minimum)} to {number(model.scores.maximum)}"
        said += "" if model.positive is None else f" (+ is {class_name(model.positive, 12)})"
        if model.accuracy is not None:
            said = (
                f"accuracy {score(model.accuracy)}, {percent(model.inside_margin)} inside the margin, {said}"
            )
        pairs.append(("model", said))
    if against := statistics.against:
        shift = (
            f"mean shift {number(against.mean_shift)} deviations, scale ratio {number(against.scale_ratio)}"
        )
        pairs.append(("against", f"{counted(against.rows, 'row')}, {against.shared_rows:,} shared, {shift}"))
    return pairs

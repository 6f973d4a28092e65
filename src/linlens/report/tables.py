"""Tables and lines of figures that the terminal and the page have in common."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from linlens.records.evaluation import Evaluation
from linlens.records.inspection import Inspection
from linlens.records.probe import ComparedEncoder, ProbeResult
from linlens.records.scores import ClassScores, Control, Estimate, Scores
from linlens.records.sweep import SweepResult
from linlens.records.text import counted
from linlens.report.document import Columns, Table
from linlens.report.formatting import (
    METRICS,
    class_name,
    estimate,
    feature_name,
    interval,
    number,
    percent,
    phrase,
    score,
)

_CONTROL_NAMES = {"majority": "majority class", "mean": "constant mean", "covariance": "covariance direction"}


def compared_scores(result: ProbeResult | SweepResult | Evaluation) -> dict[str, Scores | Control]:
    """The probe's held-out score, and then those that it is read against, by their names in a report."""
    if isinstance(result, Evaluation):
        entries: dict[str, Scores | Control] = {"model": result.test, "constant answer": result.constant}
        if rival := result.against:
            lead = Estimate(rival.advantage, rival.interval)
            entries["other model"] = Control("", result.test.metric, rival.score, rival.score_interval, lead)
        return entries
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
    own = next(iter(entries))
    columns = ["held out", METRICS[entries[own].metric], "95% interval", f"{own}'s lead", "95% interval"]
    return Table("", columns, "lrrrr", rows, marked=0)


def other_scores(test: Scores) -> list[tuple[str, str, str]]:
    """Each further figure that exists, as its key, its name and its value."""
    if isinstance(test, ClassScores):
        keys = "balanced_accuracy", "macro_f1", "auroc", "average_precision", "log_loss", "calibration_error"
        names = {key: METRICS.get(key, phrase(key)) for key in keys}
    else:
        names = {"rmse": "RMSE", "mae": "MAE", "pearson": "Pearson r", "spearman": "Spearman rho"}
    write = score if isinstance(test, ClassScores) else number
    values = {key: getattr(test, key) for key in names}
    return [(key, names[key], write(value)) for key, value in values.items() if value is not None]


def kept_columns(names: Iterable[str]) -> Columns[Any]:
    """For records with `kept`. The space keeps a column of the user's apart from one of ours."""
    return {f"{name} ": partial(lambda name, one: one.kept[name], name) for name in names}


def encoder_pairs(encoders: Sequence[ComparedEncoder]) -> list[tuple[str, str]]:
    def said(one: ComparedEncoder) -> str:
        marks = {"chosen": one.chosen, "tied": one.tied and not one.chosen, "the fastest tied": one.fastest}
        figures = f"{estimate(one.score, one.interval)}, {one.inputs_per_second:,.0f} a second"
        return ", ".join([f"{one.name}: {figures}", *(mark for mark, holds in marks.items() if holds)])

    return [("encoder", said(one)) for one in encoders]


def data_size(rows: int, features: int, classes: int | None) -> str:
    target = f", {counted(classes, 'class', 'classes')}" if classes else ""
    return f"{counted(rows, 'row')} x {counted(features, 'feature')}{target}"


def probe_extras(result: ProbeResult) -> list[tuple[str, str]]:
    """The single figures that a probe gives only on request, or only when they arise."""
    pairs = []
    if overlap := result.overlap:
        rest = f"the others score {estimate(overlap.score, overlap.interval)}"
        pairs.append(("repeated rows", f"{overlap.rows:,} held out; {rest}"))
    if selectivity := result.selectivity:
        pairs.append(("selectivity", estimate(selectivity.value, selectivity.interval)))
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

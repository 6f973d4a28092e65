"""Tables and lines of figures that the terminal and the page have in common."""

from __future__ import annotations

from dataclasses import dataclass

from linlens.records.inspection import Inspection
from linlens.records.probe import ProbeResult
from linlens.records.scores import ClassScores, Estimate, Interval, Scores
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


@dataclass(frozen=True)
class ComparedScore:
    """A score on the held-out rows. `lead` is how far the probe is ahead of it; the probe itself has none."""

    name: str
    score: float
    interval: Interval
    lead: Estimate | None = None


def compared_scores(result: ProbeResult | SweepResult) -> list[ComparedScore]:
    entries = [ComparedScore("probe", result.test.score, result.test.interval)]
    for key, control in result.controls.items():
        entries.append(ComparedScore(control_name(key), control.score, control.interval, control.advantage))
    if isinstance(result, ProbeResult) and (versus := result.versus):
        entries.append(ComparedScore("other features", versus.score, versus.interval, versus.difference))
    return entries


def control_name(key: str) -> str:
    return _CONTROL_NAMES.get(key, phrase(key))


def score_table(entries: list[ComparedScore], test: Scores) -> Table:
    def lead(estimate: Estimate | None) -> list[str]:
        if estimate is None:
            return ["", ""]
        return [score(estimate.value, signed=True), interval(estimate.interval, signed=True)]

    rows = [
        [entry.name, score(entry.score), interval(entry.interval), *lead(entry.lead)] for entry in entries
    ]
    columns = ["held out", METRICS[test.metric], "95% interval", "probe's lead", "95% interval"]
    if len(entries) == 1:
        return Table("", columns[:3], "lrr", [rows[0][:3]], marked=0)
    return Table("", columns, "lrrrr", rows, marked=0)


def other_scores(test: Scores) -> list[tuple[str, str, str]]:
    """Each further figure that exists, as its key, its name and its value."""
    if isinstance(test, ClassScores):
        names = {"balanced_accuracy": "balanced accuracy", "macro_f1": "macro F1", "auroc": "AUROC"}
        names |= {key: phrase(key) for key in ("average_precision", "log_loss", "calibration_error")}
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
        pairs.append(
            (
                "permutation",
                f"p = {number(permutation.p_value)} from {counted(permutation.count, 'permutation')}",
            )
        )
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

"""What the commands print: one screen for each kind of result."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from linlens.records.fit import FitResult
from linlens.records.inspection import Inspection
from linlens.records.probe import Candidate, ProbeResult
from linlens.records.sweep import SweepResult
from linlens.records.text import counted, printable
from linlens.report import abstention, detection, screen, tables
from linlens.report.document import Table
from linlens.report.documents import coordinates
from linlens.report.formatting import METRICS, estimate, interval, listed, number, phrase, proof, score

_MOST_WEIGHTS = 8
_MOST_FACT_LINES = 10


def fit_summary(result: FitResult) -> str:
    certificate = result.certificate
    problem = f"{phrase(result.loss)} loss ({result.reduction}), C = {result.C:g}, scale {result.scale}"
    problem += f", degree {result.degree}" if result.degree > 1 else ""
    problem += "" if result.pool is None else f", pool {result.pool}"
    problem += f", L1 ratio {result.l1_ratio:g}" if result.l1_ratio else ""
    bound = "" if certificate.dual is None else f", and no weights go below {certificate.dual:.10g}"
    classes = () if result.classes is None or result.targets else result.classes
    size = tables.data_size(result.rows, result.features, len(classes))
    metric, value = (
        ("R^2", result.training_r2) if result.classes is None else ("accuracy", result.training_accuracy)
    )
    how = "" if not result.targets else " on average" if result.classes is None else " in all labels at once"
    pairs = [
        ("data", f"{size}, {counted(len(result.targets), 'target')}" if result.targets else size),
        *([("classes", listed(classes))] if len(classes) else []),
        ("problem", problem),
        ("certificate", f"{proof(certificate)}, after {counted(result.steps, 'step')}"),
        ("objective", f"{certificate.primal:.10g}{bound}"),
        (metric, f"{score(value)}{how} on the training rows (linlens probe holds rows out)"),
    ]
    if result.l1_ratio:
        used = f"{np.count_nonzero(result.coef):,} of {counted(result.coef.size, 'weight')}"
        pairs.append(("non-zero", used + "; raise C to get some" * (not result.coef.any())))
    if result.support_vectors is not None:
        pairs.append(("support", counted(result.support_vectors, "support vector")))
    if len(classes) == 2 and (length := float(np.linalg.norm(result.coef))):
        pairs.append(("margin", f"1/||w|| = {1 / length:.6g}, so the corridor is {2 / length:.6g} wide"))
    head = [*screen.facts(pairs, most=2), ""]
    room = screen.HEIGHT - len(head) - 3
    body = _targets(result, metric, room) if result.targets else _weights(result, min(room, _MOST_WEIGHTS))
    return "\n".join([*head, *body])


def _targets(result: FitResult, metric: str, most: int) -> list[str]:
    """Those that are not certified come first."""
    shown = sorted(result.targets, key=lambda one: one.certificate.converged)[:most]
    rows = [
        [printable(one.name, most=20), f"{one.rows:,}", score(one.training_score), proof(one.certificate)]
        for one in shown
    ]
    lines = screen.table(Table("", ["target", "rows", metric, "certificate"], "lrrl", rows), widest=38)
    if len(result.targets) > most:
        lines.append(f"{most} of {len(result.targets):,} targets; --json has them all, and their weights.")
    return lines


def _weights(result: FitResult, most: int) -> list[str]:
    """Every weight, in order, if there are few; otherwise the largest."""
    weights = result.coef.ravel()
    places = np.arange(min(weights.size, most))
    if weights.size > most:  # a wide sparse model has few that are not zero
        places = np.union1d(places, np.flatnonzero(weights))
        places = places[np.argsort(-np.abs(weights[places]), kind="stable")[:most]]
    rows = []
    for plane, feature in (divmod(int(place), result.coef.shape[1]) for place in places):
        name = result.feature_names[feature] if result.feature_names else f"x{feature}"
        rows.append((name, result.coef[plane, feature], plane))
    if len(result.coef) == 1:
        rows.append(("(intercept)", result.intercept[0], 0))
    cells = [[name, f"{weight:z.6g}"] for name, weight, _ in rows]
    if result.classes is None:
        lines = screen.table(Table("", ["feature", "weight"], "lr", cells))
    else:
        for cell, (_, weight, plane) in zip(cells, rows, strict=True):
            if len(result.coef) == 1:
                cell.append(f"for {result.classes[int(weight > 0)]}" if weight else "")
            else:
                cell.append(f"{'for' if weight > 0 else 'against'} {result.classes[plane]}" if weight else "")
        lines = screen.table(Table("", ["feature", "weight", "speaks"], "lrl", cells))
    if weights.size > most:
        lines.append(
            f"The largest {most} of {weights.size:,} weights; their sizes depend on the features' units."
        )
    return lines


def inspection_summary(inspection: Inspection) -> str:
    head = [*screen.wrapped(inspection.description, most=3), *screen.wrapped(inspection.verdict, most=3)]
    pairs = tables.inspection_facts(inspection)
    if inspection.skipped:
        pairs.append(("not run", listed(inspection.skipped, 4)))
    return screen.with_findings(head, inspection.findings, ["", *screen.facts(pairs, room=_MOST_FACT_LINES)])


def probe_summary(result: ProbeResult) -> str:
    protocol = result.protocol
    size = tables.data_size(result.rows, result.features, len(result.classes or ()))
    held_out = (
        "nested cross-validation" if protocol.evaluation == "nested" else f"{protocol.test_rows:,} held out"
    )
    others = tables.other_scores(result.test)[: 2 if detection.leading(result) else 3]
    pairs = [
        ("data", f"{size}; {held_out}{', by group' * protocol.grouped}"),
        ("fit", fit_line(result)),
        ("also", ", ".join(f"{name} {value}" for _, name, value in others)),
    ]
    if len({one.degree for one in result.candidates}) > 1:
        pairs.append(("degrees", _degrees(result.candidates)))
    if protocol.preset:
        count = protocol.samples_per_label
        pairs.append(("preset", protocol.preset + (f", {counted(count, 'row')} a class" if count else "")))
    if (versus := result.versus) and detection.leading(result):
        lead = f"{score(versus.difference.value, signed=True)} in accuracy"
        pairs.append(("versus", f"{lead} ({interval(versus.difference.interval, signed=True)})"))
    pairs[1:1] = [*tables.encoder_pairs(result.encoders), *abstention.pairs(result.abstention)]
    pairs += [*coordinates.summary_pairs(result.sparse), *tables.probe_extras(result)]
    if result.transfer:
        pairs.append(("transfer", listed(f"{one.name} {score(one.score)}" for one in result.transfer)))
    if result.learning_curve:
        ends = result.learning_curve[0], result.learning_curve[-1]
        steps = " to ".join(f"{score(point.score)} at {point.rows:,} rows" for point in ends)
        pairs.append(("learning", f"{METRICS[result.test.metric]} from {steps}"))
    return scoreboard(result, pairs)


def _degrees(candidates: Sequence[Candidate]) -> str:
    """Each degree under its best scaling. A training score that runs ahead of validation is overfitting."""
    best = {one.degree: one for one in sorted(candidates, key=lambda one: (one.chosen, one.validation))}
    steps = [
        f"{degree}: {score(one.train)}/{score(one.validation)}{' (chosen)' * one.chosen}"
        for degree, one in sorted(best.items())
    ]
    return "training/validation  " + "  ".join(step.replace(" ", screen.NO_BREAK) for step in steps)


def scoreboard(result: ProbeResult | SweepResult, pairs: list[tuple[str, str]]) -> str:
    """Where one class matters most, its figures take the table, and accuracy gets a line."""
    probe = result if isinstance(result, ProbeResult) else result.probe
    entries, leading = tables.compared_scores(result), []
    table = tables.score_table(entries)
    if probe.threshold:
        leading.append(("threshold", detection.threshold_line(probe.threshold, probe)))
    if found := detection.leading(probe):
        table, own, others = detection.table(found), result.test, list(entries.items())[1:]
        controls = ", ".join(
            f"{name} {score(one.score)}".replace(" ", screen.NO_BREAK) for name, one in others
        )
        leading.append(("accuracy", f"{estimate(own.score, own.interval)}; {controls}"))
    head = [*screen.wrapped(result.verdict.headline, most=4), "", *screen.table(table), ""]
    head += screen.facts([*leading, *pairs], room=screen.room_after(head, result.findings))
    return screen.with_findings(head, result.findings, [])


def fit_line(result: ProbeResult) -> str:
    protocol = result.protocol
    degree = f", degree {protocol.degree}" if protocol.degree > 1 else ""
    settings = f"{phrase(protocol.loss)}, C = {number(result.C)}, scale {protocol.scale}{degree}"
    settings += f", L1 ratio {protocol.l1_ratio:g}" if protocol.l1_ratio else ""
    settings += "" if protocol.class_weight is None else ", weighted classes"
    settings += f", chosen by {METRICS[protocol.scoring]}" if protocol.scoring and result.path else ""
    return f"{settings}; {proof(result.certificate)}"

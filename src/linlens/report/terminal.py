"""What the commands print: one screen for each kind of result."""

from __future__ import annotations

from linlens.records.inspection import Inspection
from linlens.records.probe import ProbeResult
from linlens.report import screen, tables
from linlens.report.words import METRICS, listed, number, proof, score


def inspection_summary(inspection: Inspection) -> str:
    head = [*screen.wrapped(inspection.description, most=3), *screen.wrapped(inspection.verdict, most=3)]
    pairs = tables.inspection_facts(inspection)
    if inspection.skipped:
        pairs.append(("not run", listed(inspection.skipped, 4)))
    return screen.with_findings(head, inspection.findings, ["", *screen.facts(pairs, most=1)])


def probe_summary(result: ProbeResult) -> str:
    protocol = result.protocol
    size = tables.data_size(result.rows, result.features, len(result.classes or ()))
    head = [
        *screen.wrapped(result.verdict.headline, most=3),
        "",
        *screen.table(tables.score_table(tables.probe_contenders(result), result.test)),
    ]
    held_out = (
        "nested cross-validation" if protocol.evaluation == "nested" else f"{protocol.test_rows:,} held out"
    )
    shaping = f"scale {protocol.scale}" + (f", degree {protocol.degree}" if protocol.degree > 1 else "")
    pairs = [
        ("data", f"{size}; {held_out}{', by group' * protocol.grouped}"),
        ("fit", f"{protocol.loss}, C = {number(result.C)}, {shaping}; {proof(result.certificate)}"),
        ("also", ", ".join(f"{name} {value}" for _, name, value in tables.other_scores(result.test)[:3])),
        *([("preset", protocol.preset)] if protocol.preset else []),
        *tables.probe_extras(result),
    ]
    if result.transfer:
        pairs.append(("transfer", listed(f"{one.name} {score(one.score)}" for one in result.transfer)))
    if result.learning_curve:
        ends = result.learning_curve[0], result.learning_curve[-1]
        steps = " to ".join(f"{score(point.score)} at {point.rows:,} rows" for point in ends)
        pairs.append(("learning", f"{METRICS[result.test.metric]} from {steps}"))
    return screen.with_findings([*head, "", *screen.facts(pairs)], result.findings, [])

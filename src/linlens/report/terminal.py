"""What the commands print: one screen for each kind of result."""

from __future__ import annotations

from linlens.records.inspection import Inspection
from linlens.records.probe import ProbeResult
from linlens.records.sweep import SweepResult
from linlens.report import screen, tables
from linlens.report.words import METRICS, listed, number, proof, score

_MOST_LAYERS = 13
_NO_BREAK = "\N{NO-BREAK SPACE}"  # keeps a layer with its figure while lines are wrapped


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
    pairs = [
        ("data", f"{size}; {held_out}{', by group' * protocol.grouped}"),
        ("fit", _fit(result)),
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


def sweep_summary(result: SweepResult) -> str:
    """The page has every cell. Here each layer shows its best one, several to a line."""
    curve = [
        f"{tables.layer_name(layer)}:{_NO_BREAK}{score(result.cell(layer.layer, layer.pool).accuracy)}"
        for layer in result.layers
        if layer.pool is not None
    ]
    best = result.best
    if len(curve) > _MOST_LAYERS:
        curve = curve[:: -(-len(curve) // _MOST_LAYERS)]
    rivals = sum(cell.tied for cell in result.cells if (cell.layer, cell.pool) != (best.layer, best.pool))
    ties = f", tied with {rivals}" if rivals else ""
    marked = " (* normalised)" * any(layer.normalized for layer in result.layers)
    pairs = [
        ("chosen", f"{tables.cell_name(best)}: {score(best.accuracy)} on validation rows{ties}"),
        ("by layer", "  ".join(curve) + marked),
        ("data", tables.sweep_split(result)),
        ("fit", _fit(result.probe)),
        *tables.probe_extras(result.probe),
    ]
    head = [
        *screen.wrapped(result.verdict.headline, most=3),
        "",
        *screen.table(tables.score_table(tables.contenders(result.test, result.controls), result.test)),
        "",
        *(line.replace(_NO_BREAK, " ") for line in screen.facts(pairs, most=3)),
    ]
    elsewhere = [
        finding.code for cell in result.cells for finding in cell.findings if finding.at_least("warning")
    ]
    tail = screen.wrapped(f"Faults in some cells: {listed(dict.fromkeys(elsewhere), 4)}.", most=1)
    return screen.with_findings(head, result.findings, tail if elsewhere else [])


def _fit(result: ProbeResult) -> str:
    protocol = result.protocol
    degree = f", degree {protocol.degree}" if protocol.degree > 1 else ""
    settings = f"{protocol.loss}, C = {number(result.C)}, scale {protocol.scale}{degree}"
    return f"{settings}; {proof(result.certificate)}"

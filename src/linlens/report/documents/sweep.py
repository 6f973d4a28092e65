"""A sweep's page: the choice among layers and poolings, then the chosen cell's probe."""

from __future__ import annotations

from linlens.records.finding import SEVERITIES, Finding
from linlens.records.sweep import Cell, SweepResult, SweptLayer
from linlens.records.text import counted
from linlens.report import tables
from linlens.report.document import Document, Facts, Findings, Prose, Section, Table, Tile
from linlens.report.documents import probe
from linlens.report.plots import performance
from linlens.report.words import interval, number, score


def document(result: SweepResult) -> Document:
    verdict, best = result.verdict, result.best
    notes = dict.fromkeys([*result.notes, *result.extraction.notes])
    plots = performance.layers(result), performance.layer_map(result)
    return Document(
        "Sweep",
        f"{result.extraction.model}: {counted(len(result.cells), 'cell')}, {tables.sweep_split(result)}.",
        verdict=verdict.headline,
        tone=probe.TONES[verdict.code],
        reasons=[verdict.evidence, verdict.limits],
        tiles=[Tile("chosen", f"layer {best.layer}", f"pooling: {best.pool}"), *probe.tiles(result.probe)],
        sections=[
            Section("Findings in the chosen cell", [Findings(result.findings), *map(Prose, notes)]),
            Section("Layers and poolings", [*plots, _layers(result)]),
            Section("Each layer's findings", [_layer_findings(result, layer) for layer in result.layers]),
            Section(f"The test score of {tables.cell_name(best)}", probe.score_blocks(result.probe, result)),
            *probe.detail_sections(result.probe),
            Section("Reproduce", [*probe.reproduction(result.reproduce), _extraction(result)]),
        ],
    )


def _layers(result: SweepResult) -> Table:
    selective = any(cell.selectivity for cell in result.cells)
    probed = list(zip(result.layers, tables.best_cells(result), strict=True))
    rows = [
        [
            tables.layer_name(layer),
            layer.name,
            str(cell.pool),
            score(cell.accuracy),
            interval(cell.interval),
            score(cell.train_accuracy),
            *([score(cell.selectivity.value if cell.selectivity else None)] if selective else []),
            number(cell.C),
            cell.certificate.status,
        ]
        for layer, cell in probed
    ]
    columns = ["layer", "module", "best pooling", "validation", "95% interval", "training"]
    columns += [*(["selectivity"] if selective else []), "C", "fit"]
    chosen = next((row for row, (layer, _) in enumerate(probed) if layer.layer == result.best.layer), None)
    caption = (
        "The best of many validation scores flatters. Quote the test score, which only the chosen cell has."
    )
    return Table("", columns, "lll" + "r" * (len(columns) - 4) + "l", rows, caption, wide=True, marked=chosen)


def _layer_findings(result: SweepResult, layer: SweptLayer) -> Findings | None:
    """A fault that several poolings share is told once, in the words of the worst."""
    by_code: dict[str, list[tuple[Cell, Finding]]] = {}
    for cell in result.cells:
        for finding in cell.findings if cell.layer == layer.layer else ():
            by_code.setdefault(finding.code, []).append((cell, finding))
    for found in by_code.values():
        found.sort(key=lambda pair: -SEVERITIES.index(pair[1].severity))
    poolings = {code: [cell.pool for cell, _ in found] for code, found in by_code.items()}
    return Findings([found[0][1] for found in by_code.values()], None, f"Layer {layer.layer}", poolings)


def _extraction(result: SweepResult) -> Facts:
    extraction = result.extraction
    pairs = [
        ("model", extraction.model),
        *([("revision", extraction.revision)] if extraction.revision else []),
        ("vectors", f"{extraction.rows:,}, one for each {extraction.kind}"),
        *([("cut short", counted(extraction.cut, "input"))] if extraction.cut else []),
        *([("first token", "left out")] if extraction.skip_first else []),
        ("self-test", f"batched and single vectors differ by {number(extraction.self_test)} of their spread"),
    ]
    return Facts("Extraction", pairs)

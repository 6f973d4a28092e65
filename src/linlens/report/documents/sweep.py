"""A sweep on a screen and on a page: the choice among its cells, then the chosen cell's probe."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from linlens.records.finding import SEVERITIES, Finding
from linlens.records.scores import Estimate
from linlens.records.sweep import Cell, LengthBand, SweepResult, SweptLayer
from linlens.records.text import counted
from linlens.report import screen, tables, terminal
from linlens.report.document import Columns, Document, Facts, Findings, Prose, Section, Table, Tile, told
from linlens.report.documents import coordinates, probe
from linlens.report.formatting import METRICS, MISSING, estimate, interval, listed, number, score
from linlens.report.plots import layers as plots
from linlens.report.plots.layers import SITES, layer_name, layers_at, sites_swept

_MOST_LAYERS = 13
_MOST_HEADS = 10
_MOST_CURVES = 3
_FULL_BAND = 20


def summary(result: SweepResult) -> str:
    best = result.best
    metric = "" if result.metric == "accuracy" else f"{METRICS[result.metric]} "
    pairs = [("chosen", f"{_cell_name(best)}: {metric}{score(best.score)} on validation rows")]
    if tied := [cell for cell in result.cells if cell.tied]:
        pairs.append(("tied", f"{counted(len(tied), 'cell')}: {_cell_names(tied)}"))
    for site in sites_swept(result):
        swept = layers_at(result, site)
        marked = f" (*{screen.NO_BREAK}normalised)" * any(layer.normalized for layer, _ in swept)
        curve = _curve([(layer, cell.score) for layer, cell in swept], best.layer)
        pairs.append(("by layer" if site == "residual" else SITES[site], curve + marked))
    shown = layers_at(result, best.site)
    if control := plots.control_task(result, best.site):
        pairs.append(("control task", _curve(control, best.layer)))
    untrained = [(layer, layer.random_weights.value) for layer, _ in shown if layer.random_weights]
    pairs += [("untrained", _curve(untrained, best.layer))] if untrained else []
    probed = [layer for layer, _ in shown if layer.sparse]
    for place, one in enumerate(probed[0].sparse[:_MOST_CURVES] if probed else ()):
        ranked_layers = sorted(probed, key=lambda layer: -plots.sign_of(result) * layer.sparse[place].score)
        leaders = [(layer, layer.sparse[place].score) for layer in ranked_layers[:_MOST_CURVES]]
        pairs.append((f"k = {one.k:,}", f"best layers  {_curve(leaders, best.layer)}"))
    if result.probe.sparse:
        pairs.append(("coordinates", coordinates.chosen_names(result.probe.sparse)))
    if len(bands := result.by_length) > 1:
        pairs.append(("by length", _length_line(bands)))
    pairs += [("transfer", _transfer_line(result, name)) for name in result.transfer]
    pairs += [("precision", _precision(result))] if _precision(result) else []
    pairs += [
        ("data", _split(result)),
        ("fit", terminal.fit_line(result.probe)),
        *(pair for pair in tables.probe_extras(result.probe) if pair[0] == "selectivity"),
    ]
    faults = Counter(one.code for cell in result.cells for one in cell.findings if one.at_least("warning"))
    # The first token's fault spoils a whole sweep, however few the cells that show it.
    ranked = sorted(
        faults.keys() - {one.code for one in result.findings},
        key=lambda code: (code != "first_token", -faults[code], code),
    )
    if ranked:
        pairs.append(("other cells", listed((f"{code} ({faults[code]})" for code in ranked), 2)))
    return terminal.scoreboard(result, pairs)


def document(result: SweepResult) -> Document:
    best = result.best
    notes = dict.fromkeys([*result.notes, *result.extraction.notes])
    drawn = [plot(result, site) for site in sites_swept(result) for plot in (plots.curve, plots.cell_map)]
    within = "" if best.site == "residual" else f"{_within(best)}; "
    return Document(
        "Sweep",
        f"{result.extraction.model}: {counted(len(result.cells), 'cell')}, {_split(result)}.",
        **told(result.verdict),
        tiles=[
            Tile("chosen", f"layer {best.layer}", f"{within}pooling: {best.pool}"),
            *probe.tiles(result.probe),
        ],
        sections=[
            Section("Findings in the chosen cell", [Findings(result.findings), *map(Prose, notes)]),
            Section("Layers and poolings", [*drawn, _layers(result), _heads(result)]),
            Section(
                "Transfer by layer",
                [*(plots.transfer(result, s) for s in sites_swept(result)), _transfer(result)],
            ),
            Section("The threshold by length", [plots.by_length(result), _lengths(result)]),
            Section("A few coordinates of each layer", [_sparse(result)]),
            Section("Each layer's findings", [_layer_findings(result, layer) for layer in result.layers]),
            Section(f"The test score of {_cell_name(best)}", probe.score_blocks(result.probe, result)),
            *probe.detail_sections(result.probe),
            Section("Reproduce", [*probe.reproduction(result.reproduce), _extraction(result)]),
        ],
    )


def _curve(points: Sequence[tuple[SweptLayer, float | None]], chosen: int) -> str:
    """Of a deep model: the first layer, the last, the chosen one, and some between."""
    spaced = set(np.linspace(0, len(points) - 1, _MOST_LAYERS).round())
    shown = [point for place, point in enumerate(points) if place in spaced or point[0].layer == chosen]
    return "  ".join(f"{layer_name(layer)}:{screen.NO_BREAK}{score(value)}" for layer, value in shown)


def _transfer_line(result: SweepResult, name: str) -> str:
    """The chosen layer comes first, since a full screen keeps only the start of the line."""
    chosen = result.best.transfer[name]
    line = f"{listed([name])}, {_transfer_metric(result)} at layer {chosen.layer}: {score(chosen.score)}"
    if len(scored := [one for one in result.transfer[name] if one.score is not None]) < 2:
        return line
    highest = max(scored, key=lambda one: one.score or 0.0)
    return f"{line}; highest at layer {highest.layer}: {score(highest.score)}"


def _length_line(bands: Sequence[LengthBand]) -> str:
    """Of the longest inputs that have each figure."""
    said = []
    for name, field in (("recall", "recall"), ("false alarms", "false_positive_rate")):
        if band := max((one for one in bands if getattr(one, field)), key=_band_order, default=None):
            said.append(f"{name} {_value(getattr(band, field))} at {band.shortest:,}-{band.longest:,} tokens")
    return ", ".join(said)


def _band_order(band: LengthBand) -> tuple[bool, bool, int]:
    """Held-out inputs come before those that set the threshold, and full bands before stray inputs."""
    return band.name != "background", band.positives + band.negatives >= _FULL_BAND, band.longest


def _lengths(result: SweepResult) -> Table:
    def share(found: Estimate | None) -> str:
        return "" if found is None else estimate(found.value, found.interval)

    columns: Columns[LengthBand] = {
        "set": lambda band: band.name,
        "tokens": lambda band: f"{band.shortest:,} to {band.longest:,}",
        "positives": lambda band: f"{band.positives:,}",
        "recall": lambda band: share(band.recall),
        "others": lambda band: f"{band.negatives:,}",
        "false alarms": lambda band: share(band.false_positive_rate),
    }
    caption = "With 95% intervals." + " The background set the threshold." * bool(result.background_rows)
    return Table.of(result.by_length, columns, "nrrrrr", caption, wide=True)


def _cell_names(cells: Sequence[Cell]) -> str:
    """As in "mean at layers 3-6, 9; max at layer 4"."""
    layers: dict[str, list[int]] = {}
    for cell in cells:
        pooling = cell.pool if isinstance(cell.pool, str) else f"position {cell.pool}"
        layers.setdefault(f"{_within(cell)} {pooling}".strip(), []).append(cell.layer)
    parts = []
    for name, numbers in layers.items():
        runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
        spelled = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)
        parts.append(f"{name} at layer{'s' * (len(numbers) > 1)} {spelled}")
    return "; ".join(parts)


def _within(place: Cell | SweptLayer) -> str:
    return {"residual": "", "heads": f"head {place.head}", "mlp": "MLP"}[place.site]


def _cell_name(cell: Cell) -> str:
    pooling = f"{cell.pool} pooling" if isinstance(cell.pool, str) else f"position {cell.pool}"
    pooling += f" over {counted(cell.window, 'token')}" if cell.window else ""
    return ", ".join(filter(None, [f"layer {cell.layer}", _within(cell), pooling]))


def _split(result: SweepResult) -> str:
    rows = f"{result.train_rows:,} training, {result.validation_rows:,} validation and"
    if result.folds > 1:
        rows = f"{result.train_rows:,} training (in {result.folds} folds) and"
    background = f"; a background of {result.background_rows:,}" * bool(result.background_rows)
    return f"{rows} {result.test_rows:,} test {_unit(result)}s{', by group' * result.grouped}{background}"


def _unit(result: SweepResult) -> str:
    return "sound" if result.extraction.kind == "audio" else result.extraction.kind


def _layers(result: SweepResult) -> Table:
    cells, untrained = (
        dict(zip(result.layers, result.best_cells(), strict=True)),
        result.layers[0].random_weights,
    )
    columns: Columns[SweptLayer] = {
        "layer": _row_name,
        "module": lambda layer: layer.name,
        "best pooling": lambda layer: layer.pool,
        "validation": lambda layer: score(cells[layer].score),
        "95% interval": lambda layer: interval(cells[layer].interval),
        "loss": lambda layer: number(cells[layer].loss),
        "training": lambda layer: score(cells[layer].train_score),
        "selectivity": (lambda layer: _value(cells[layer].selectivity)) if result.selectivity else None,
        "random weights": (lambda layer: _value(layer.random_weights)) if untrained else None,
        "C": lambda layer: number(cells[layer].C),
        "fit": lambda layer: cells[layer].certificate.status,
    }
    caption = (
        f"The score is {METRICS[result.metric]}, and the lowest loss chooses among tied cells. The best of "
        "many validation scores flatters. Quote the test score, which only the chosen cell has."
    )
    return Table.of(cells, columns, "lllrrrrrrrl", caption, wide=True, marked=_chosen_row(result))


def _row_name(layer: SweptLayer) -> str:
    return f"{layer_name(layer)} {_within(layer)}".strip()


def _value(estimate: Estimate | None) -> str:
    return score(estimate.value if estimate else None)


def _chosen_row(result: SweepResult) -> int:
    return [(layer.layer, layer.site) for layer in result.layers].index((result.best.layer, result.best.site))


def _heads(result: SweepResult) -> Table:
    leaders = sorted(plots.head_cells(result), key=lambda cell: plots.merit(result, cell), reverse=True)
    rows = [
        [str(cell.layer), str(cell.head), str(cell.pool), score(cell.score), interval(cell.interval)]
        for cell in leaders[:_MOST_HEADS]
    ]
    caption = f"Of {counted(len(leaders), 'head')}, some lead by luck: the more heads, the further."
    return Table(
        "The best heads", ["layer", "head", "pooling", "validation", "95% interval"], "rrlrr", rows, caption
    )


def _sparse(result: SweepResult) -> Table | None:
    if not (first := max((layer.sparse for layer in result.layers), key=len)):
        return None
    rows = []
    for layer in result.layers:
        scores = [f"{score(one.score)} ({score(one.random)})" for one in layer.sparse] or [MISSING] * len(
            first
        )
        chosen = listed(map(str, layer.sparse[-1].features)) if layer.sparse else "none varies"
        rows.append([_row_name(layer), *scores, chosen])
    caption = (
        f"Validation {METRICS[first[0].metric]} of k chosen coordinates, and in brackets of k random ones. "
        "Only the chosen cell's are scored on the test rows, further down."
    )
    columns = ["layer", *(f"k = {one.k:,}" for one in first), "coordinates"]
    return Table("", columns, f"l{'r' * len(first)}l", rows, caption, True, marked=_chosen_row(result))


def _transfer_metric(result: SweepResult) -> str:
    return METRICS["r2" if result.metric == "r2" else "auroc"]


def _transfer(result: SweepResult) -> Table | None:
    if not result.transfer:
        return None
    rows = [
        [_row_name(layer), *(estimate(one.score, one.interval) for one in cell.transfer.values())]
        for layer, cell in zip(result.layers, result.best_cells(), strict=True)
    ]
    caption = (
        f"{_transfer_metric(result)} of each layer's probe, fitted on the training rows, with 95% intervals. "
        "A layer that is picked from this table needs a further set to be scored on."
    )
    columns = ["layer", *(listed([name]) for name in result.transfer)]
    return Table(
        "", columns, "l" + "r" * len(result.transfer), rows, caption, True, marked=_chosen_row(result)
    )


def _layer_findings(result: SweepResult, layer: SweptLayer) -> Findings | None:
    """A fault that several poolings share is told once, in the words of the worst."""
    by_code: dict[str, list[tuple[Cell, Finding]]] = {}
    for cell in result.cells:
        for finding in cell.findings if (cell.layer, cell.site) == (layer.layer, layer.site) else ():
            by_code.setdefault(finding.code, []).append((cell, finding))
    for found in by_code.values():
        found.sort(key=lambda pair: -SEVERITIES.index(pair[1].severity))
    poolings = {code: [cell.pool for cell, _ in found] for code, found in by_code.items()}
    title = f"Layer {layer.layer}" + ("" if layer.site == "residual" else f", {SITES[layer.site]}")
    return Findings([found[0][1] for found in by_code.values()], None, title, poolings)


def _precision(result: SweepResult) -> str:
    precision, error = result.extraction.precision, result.extraction.precision_error
    return f"{precision} products, within {error:.1%} of each layer's spread" if error else ""


def _extraction(result: SweepResult) -> Facts:
    extraction = result.extraction
    pairs = [
        ("model", extraction.model),
        *([("revision", extraction.revision)] if extraction.revision else []),
        ("vectors", f"{extraction.rows:,}, one for each {_unit(result)}"),
        *([("cut short", counted(extraction.cut, "input"))] if extraction.cut else []),
        *([("first token", "left out")] if extraction.skip_first else []),
        ("precision", _precision(result) or extraction.precision),
        ("self-test", f"batched and single vectors differ by {number(extraction.self_test)} of their spread"),
    ]
    return Facts("Extraction", pairs)

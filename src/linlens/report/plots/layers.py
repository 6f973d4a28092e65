"""A sweep's plots: the curve over layers, the map of its cells, and the scores on the transfer sets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from linlens.records.sweep import Cell, SweepResult, SweptLayer
from linlens.report.document import Plot
from linlens.report.formatting import METRICS, score
from linlens.report.plots import marks
from linlens.report.plots.marks import BLUE, GREEN, INK, MUTED, ORANGE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SITES = {"residual": "residual stream", "heads": "best head", "mlp": "MLP neurons"}
_MOST_TICKS = 14
# A map with more columns has no room for figures.
_MOST_NUMBERED_COLUMNS = 8
_BAND_FIGURES = ("recall", "recall", BLUE, "o"), ("false alarms", "false_positive_rate", ORANGE, "x")
_LINES = [(colour, style) for style in ("-", "--", ":") for colour in (BLUE, ORANGE, INK)]


def layer_name(layer: SweptLayer) -> str:
    return f"{layer.layer}{'*' * layer.normalized}"


def sites_swept(result: SweepResult) -> list[str]:
    return list(dict.fromkeys(layer.site for layer in result.layers))


def layers_at(result: SweepResult, site: str) -> list[tuple[SweptLayer, Cell]]:
    """Each with its best cell."""
    return [pair for pair in zip(result.layers, result.best_cells(), strict=True) if pair[0].site == site]


def merit(result: SweepResult, cell: Cell) -> tuple[bool, float]:
    return _is_chosen(result, cell), sign_of(result) * cell.score


def head_cells(result: SweepResult) -> list[Cell]:
    """Each head under its best pooling."""
    ranked = sorted((cell for cell in result.cells if cell.site == "heads"), key=lambda c: merit(result, c))
    return list({(cell.layer, cell.head): cell for cell in ranked}.values())


def control_task(result: SweepResult, site: str) -> list[tuple[SweptLayer, float]]:
    """Each layer's accuracy or R^2 on random labels for word types. It is empty unless the rows are words."""
    return [
        (layer, (cell.score if cell.accuracy is None else cell.accuracy) - cell.selectivity.value)
        for layer, cell in layers_at(result, site)
        if cell.selectivity
    ]


def curve(result: SweepResult, site: str) -> Plot:
    layers, cells = zip(*layers_at(result, site), strict=True)
    places, bounds = np.array([layer.layer for layer in layers]), np.array([cell.interval for cell in cells])
    constant = "mean" if result.metric == "r2" else "majority class"

    def draw(axes: Axes) -> None:
        axes.fill_between(places, *bounds.T, color=BLUE, alpha=0.18, linewidth=0)
        axes.vlines(places, *bounds.T, color=BLUE, linewidth=0.7, alpha=0.6)
        (line,) = axes.plot(places, [cell.score for cell in cells], "o-", color=BLUE)
        entries = [(line, "best head" if site == "heads" else "best pooling")]
        if untrained := [layer.random_weights.value for layer in layers if layer.random_weights]:
            entries.append(
                (axes.plot(places, untrained, "s-", color=MUTED, markersize=3)[0], "random weights")
            )
        if control := [value for _, value in control_task(result, site)]:
            name = "control task" + " (accuracy)" * (result.metric not in ("accuracy", "r2"))
            entries.append((axes.plot(places, control, "^-", color=GREEN, markersize=3)[0], name))
        if result.best.site == site:
            entries.append(marks.chosen(axes, result.best.layer, result.best.score))
        # A floor far away would flatten the curve, so it is then left to the caption.
        if np.abs(bounds - result.validation_majority).min() < np.ptp(bounds):
            entries.append(marks.level(axes, result.validation_majority, constant))
        _label(axes, layers, entries, f"validation {METRICS[result.metric]}")

    caption = "Each layer under its best pooling, with 95% intervals on the validation rows."
    caption += f" The {constant} scores {score(result.validation_majority)}."
    if any(layer.normalized for layer in layers):
        caption += " A layer marked * is already normalised."
    return Plot(_named("layers", site), _titled("The curve over layers", site), caption, draw, 3.0)


def cell_map(result: SweepResult, site: str) -> Plot:
    """Layers by poolings, or by heads."""
    layers, by_head = [layer for layer, _ in layers_at(result, site)], site == "heads"
    cells = head_cells(result) if by_head else [cell for cell in result.cells if cell.site == site]
    columns: list[Any] = sorted({cell.head or 0 for cell in cells}) if by_head else list(result.pools)
    rows = {layer.layer: row for row, layer in enumerate(layers)}
    places = [(columns.index(cell.head if by_head else cell.pool), rows[cell.layer]) for cell in cells]
    merits = np.full((len(rows), len(columns)), np.nan)
    for cell, (column, row) in zip(cells, places, strict=True):
        merits[row, column] = sign_of(result) * cell.score
    is_numbered = len(columns) <= _MOST_NUMBERED_COLUMNS

    def draw(axes: Axes) -> None:
        from matplotlib.patches import Rectangle

        # The shades span two intervals at least, so that a map of noise stays pale. Squaring spreads the top.
        gain = np.clip(merits - max(np.nanmin(merits), sign_of(result) * result.validation_majority), 0, None)
        low, high = result.best.interval
        marks.heat(axes, 0.05 + 0.65 * (gain / (max(np.nanmax(gain), 2 * (high - low)) or 1)) ** 2)
        for cell, at in zip(cells, places, strict=True):
            is_best = _is_chosen(result, cell)
            text = score(cell.score) if is_numbered else "\u2022" * cell.tied
            weight = "bold" if cell.tied or is_best else "normal"
            if text:
                marks.note(axes, text, at, (0, 0), ha="center", va="center", color=INK, weight=weight)
            if is_best:
                frame = Rectangle((at[0] - 0.5, at[1] - 0.5), 1, 1, fill=False, clip_on=False, zorder=3)
                axes.add_patch(frame).set(edgecolor=ORANGE, linewidth=2)
        step = -(-len(columns) // _MOST_TICKS)
        marks.name_ticks(axes.xaxis, columns[::step], range(0, len(columns), step))
        marks.name_ticks(axes.yaxis, [layer_name(layer) for layer in layers])
        axes.set(xlabel="head" if by_head else "pooling", ylabel="layer")

    caption = (
        f"Validation {METRICS[result.metric]}. The chosen cell is framed; the validation rows cannot tell "
        f"{'bold' if is_numbered else 'dotted'} cells from it."
    )
    height = max(marks.rows_height(len(rows), 0.2), min(3.0, marks.rows_height(len(rows), 0.4)))
    title = "Layers by heads" if by_head else _titled("Layers by poolings", site)
    return Plot(_named("layer_map", site), title, caption, draw, height)


def transfer(result: SweepResult, site: str) -> Plot | None:
    if not result.transfer:
        return None
    layers, cells = zip(*layers_at(result, site), strict=True)
    places, numeric = [layer.layer for layer in layers], result.metric == "r2"

    def draw(axes: Axes) -> None:
        entries = []
        for name, (colour, style) in zip(result.transfer, _LINES, strict=False):
            found = [cell.transfer[name] for cell in cells]
            if found[0].interval is not None:
                low, high = np.array([one.interval for one in found]).T
                axes.fill_between(places, low, high, color=colour, alpha=0.12, linewidth=0)
                (line,) = axes.plot(
                    places, np.array([one.score for one in found]), style, color=colour, marker="o"
                )
                entries.append((line, name))
        entries.append(marks.level(axes, 0 if numeric else 0.5, "chance"))
        _label(axes, layers, entries, METRICS["r2" if numeric else "auroc"])

    caption = "Each layer's probe on inputs of another kind. The bands are 95% intervals."
    return Plot(_named("layer_transfer", site), _titled("Transfer", site), caption, draw, 3.0)


def by_length(result: SweepResult) -> Plot | None:
    if not result.by_length or result.threshold is None:
        return None
    requested = result.threshold.requested

    def draw(axes: Axes) -> None:
        entries = []
        for name, field, colour, shape in _BAND_FIGURES:
            bands = [band for band in result.by_length if getattr(band, field)]
            lengths = [(band.shortest * band.longest) ** 0.5 for band in bands]
            shares = [getattr(band, field) for band in bands]
            for length, share in zip(lengths, shares, strict=True):
                axes.vlines(length, *share.interval, color=colour, linewidth=0.9, alpha=0.6)
            entries.append((axes.plot(lengths, [one.value for one in shares], shape, color=colour)[0], name))
        entries.append(marks.level(axes, requested or 0, "set for"))
        marks.log_scale(axes, "x")
        marks.legend(axes, entries)
        axes.set(xlabel="tokens in an input", ylabel="share flagged", ylim=(-0.03, 1.03))

    caption = "A dot for each set and range of lengths, with its 95% interval. All use the one threshold."
    return Plot("by_length", "Recall and false alarms against length", caption, draw, 3.0)


def _label(axes: Axes, layers: Sequence[SweptLayer], entries: Sequence[tuple[Any, str]], metric: str) -> None:
    shown = layers[:: -(-len(layers) // _MOST_TICKS)]
    marks.name_ticks(axes.xaxis, [layer_name(layer) for layer in shown], [layer.layer for layer in shown])
    marks.legend(axes, entries)
    axes.set(xlabel="layer", ylabel=metric)


def _is_chosen(result: SweepResult, cell: Cell) -> bool:
    return all(
        getattr(cell, name) == getattr(result.best, name) for name in ("layer", "pool", "site", "head")
    )


def sign_of(result: SweepResult) -> int:
    return -1 if result.metric == "log_loss" else 1


def _named(name: str, site: str) -> str:
    return name if site == "residual" else f"{name}_{site}"


def _titled(title: str, site: str) -> str:
    return title if site == "residual" else f"{title}: {SITES[site]}"

"""The palette, and the marks that several plots make. Users' words reach a plot only through this module."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from linlens.records.text import printable
from linlens.report.formatting import class_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

INK, MUTED, RULE, PAPER = "#1c2230", "#5d6779", "#e1e5ec", "#ffffff"
BLUE, ORANGE, GREEN = "#2563c9", "#d0680b", "#0f8568"

# On a page each colour gives way to the style sheet's variable of this name, and so follows the theme.
VARIABLES = {
    INK: "ink",
    MUTED: "muted",
    RULE: "rule",
    PAPER: "card",
    BLUE: "blue",
    ORANGE: "orange",
    GREEN: "green",
}

# A cell is this colour at its own opacity, which reads on a light page and on a dark one.
HEAT, _OPPOSITE_HEAT = (0.24, 0.50, 0.92), (0.90, 0.48, 0.10)

LONGEST_NAME = 26
_MOST_WRITTEN = 8  # columns of a matrix
_LEGEND_ACROSS = 62  # characters


def name_ticks(axis: Axis, names: Sequence[Any], places: Any = None, *, most: int = LONGEST_NAME) -> None:
    places = range(len(names)) if places is None else places
    axis.set_ticks(places, [printable(name, most=most) for name in names], parse_math=False)
    axis.set_tick_params(length=0)


def name_rows(axes: Axes, names: Sequence[Any]) -> None:
    """One name for each row of a horizontal chart, the first at the top."""
    name_ticks(axes.yaxis, names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.spines["left"].set_visible(False)
    axes.grid(False, axis="y")
    axes.grid(True, axis="x")


def rows_height(count: int, each: float = 0.19) -> float:
    return 0.75 + each * max(count, 3)


def legend(axes: Axes, entries: Sequence[tuple[Any, str]]) -> None:
    """Above the plot, where it hides no data."""
    marks, names = zip(*entries, strict=True)
    said = [printable(name, most=LONGEST_NAME) for name in names]
    widths = [len(name) + 6 for name in said]
    columns = len(said) if sum(widths) < _LEGEND_ACROSS else max(_LEGEND_ACROSS // max(widths), 2)
    box = axes.legend(marks, [" "] * len(said), loc="lower left", bbox_to_anchor=(0, 1), ncols=columns)
    # Given directly, a name that starts with an underscore would be dropped and one with dollars typeset.
    for text, name in zip(box.get_texts(), said, strict=True):
        text.set(text=name, parse_math=False)


def level(axes: Axes, y: float, name: str) -> tuple[Any, str]:
    """A dashed line to read the others against, such as chance. Gives its entry for a legend."""
    return axes.axhline(y, color=MUTED, linewidth=0.9, linestyle="--"), name


def chosen(axes: Axes, x: Any, y: Any) -> tuple[Any, str]:
    """Gives its entry for a legend."""
    return axes.plot(x, y, "o", color=ORANGE, markersize=7)[0], "chosen"


def signed_axis(axes: Axes, quantity: str, positive: Any) -> None:
    """Names the x-axis and, unless it is None, the class that positive values stand for."""
    towards = "" if positive is None else f"\npositive is towards {class_name(positive, LONGEST_NAME)}"
    axes.set_xlabel(quantity + towards, parse_math=False)


def note(axes: Axes, text: str, at: tuple[float, float], offset: tuple[float, float], **style: Any) -> None:
    axes.annotate(
        printable(text, most=40), at, xytext=offset, textcoords="offset points", parse_math=False, **style
    )


def coarsened(edges: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Neighbouring bins joined, so that a few hundred rows make a shape and not a comb."""
    bins = len(edges) - 1
    step = max(round(bins / max(1.5 * np.sqrt(counts.sum()), 10)), 1)
    starts = np.arange(0, bins, step)
    return np.append(edges[starts], edges[-1]), np.add.reduceat(counts, starts, axis=-1)


def histogram(axes: Axes, edges: np.ndarray, heights: np.ndarray, colour: str) -> Any:
    """An outline keeps both of two overlapping histograms visible."""
    axes.stairs(heights, edges, color=colour, linewidth=1.1)
    return axes.stairs(heights, edges, fill=True, color=colour, alpha=0.35, linewidth=0)


def heat(axes: Axes, strengths: np.ndarray, *, signed: bool = False) -> None:
    """A grid of cells from clear (0, or NaN) to solid (1). If `signed`, a negative one is orange."""
    colours = np.empty((*strengths.shape, 4))
    colours[..., :3] = HEAT
    if signed:
        colours[strengths < 0, :3], strengths = _OPPOSITE_HEAT, np.abs(strengths)
    colours[..., 3] = np.clip(np.nan_to_num(strengths), 0, 1)
    axes.imshow(colours, interpolation="none", aspect="auto")
    axes.grid(False)
    axes.spines[:].set(visible=True, color=RULE)


def named_matrix(
    axes: Axes, rows: Sequence[str], columns: Sequence[str], texts: Any, *, upright: int
) -> None:
    """The names around a `heat` map, and the texts in its cells. Over `upright` names are turned."""
    if len(columns) <= _MOST_WRITTEN:
        for (row, column), text in np.ndenumerate(texts):
            note(axes, text, (column, row), (0, 0), ha="center", va="center", fontsize=7.5)
    name_ticks(axes.yaxis, rows, most=14)
    name_ticks(axes.xaxis, columns, most=14)
    axes.tick_params(axis="x", labelrotation=90 * (len(columns) > upright))


def log_scale(axes: Axes, which: str) -> None:
    """With plain figures on the ticks: Matplotlib's own are typeset, and would not stay text."""
    from matplotlib.ticker import LogLocator, NullLocator

    axes.set(**{f"{which}scale": "log"})
    axis: Axis = getattr(axes, f"{which}axis")
    low, high = sorted(axis.get_view_interval())
    decades = np.log10(high) - np.log10(low)
    if decades < 1:
        axes.set(**{f"{which}lim": (low / 10 ** ((1 - decades) / 2), high * 10 ** ((1 - decades) / 2))})
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 2.2 else (1,), numticks=7))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(lambda value, _: _tick(value))


def whole_ticks(axis: Axis) -> None:
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator(nbins=5, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axis.set_major_formatter(lambda value, _: f"{value:z,.0f}")


def _tick(value: float) -> str:
    if 1e-3 <= value < 1e5:
        return f"{value:,g}"
    mantissa, exponent = f"{value:.0e}".split("e")
    return f"{mantissa}e{int(exponent)}"


def margin_lines(axes: Axes, low: float, high: float) -> list[tuple[Any, str]]:
    """The boundary at 0, and the corridor from `low` to `high`. Gives their entries for a legend."""
    entries = [(axes.axvline(0, color=INK, linewidth=1), "boundary")]
    if 0 < high < np.inf:
        left, right = axes.get_xlim()
        axes.axvspan(low, high, color=MUTED, alpha=0.1, linewidth=0, zorder=0)
        edges = [
            axes.axvline(edge, color=MUTED, linewidth=0.9, linestyle="--") for edge in (low, high) if edge
        ]
        entries.append((edges[0], "margin"))
        # Under a strong penalty the margin is so far out that the rows would shrink to a line.
        if high > 8 * (right - left):
            axes.set_xlim(left, right)
    return entries

"""A `Plot` as a Matplotlib figure, or as SVG that takes its colours from the page."""

from __future__ import annotations

import io
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from linlens.report.document import Plot
from linlens.report.plots.marks import INK, MUTED, PAPER, RULE, VARIABLES

# In inches: narrow enough that the lettering can still be read on a phone.
WIDTH = 4.4

_STYLE: dict[Any, Any] = {
    "font.size": 8.5,
    "text.color": INK,
    "axes.edgecolor": MUTED,
    "axes.facecolor": "none",
    "axes.labelcolor": MUTED,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.formatter.limits": (-4, 6),
    "grid.color": RULE,
    "grid.linewidth": 0.6,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.width": 0.6,
    "ytick.major.size": 0,
    "lines.linewidth": 1.5,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.borderaxespad": 0.2,
    "legend.borderpad": 0.1,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 1.4,
    "legend.handletextpad": 0.5,
    "svg.fonttype": "none",
    "svg.hashsalt": "linlens",  # the same result gives the same bytes
}

# Matplotlib's settings are global, so two threads must not swap them at once.
_SETTINGS = threading.Lock()


class TrueTypeFigure(Figure):
    """Matplotlib reads the type of font from its global settings, and only when a figure is saved."""

    def savefig(self, fname: Any, **options: Any) -> None:  # type: ignore[override]
        from matplotlib.backends.backend_pdf import PdfPages  # slow to load, and a page does not need it

        # A PdfPages writes its fonts when it closes, by the caller's settings, and its pages must agree.
        fonts: Any = {} if isinstance(fname, PdfPages) else {"pdf.fonttype": 42, "ps.fonttype": 42}
        with _SETTINGS, matplotlib.rc_context(fonts):
            super().savefig(fname, **options)


def figure(plot: Plot, titled: bool) -> Figure:
    with _own_style():
        made = _drawn(plot, plot.height + 0.3 * titled, TrueTypeFigure)
        if titled:
            made.suptitle(plot.title, x=0.01, ha="left", fontsize=10, fontweight="bold", parse_math=False)
    return made


def svg(plot: Plot) -> str:
    """One `<svg>` element, whose lettering is text that the browser sets."""
    written = io.StringIO()
    with _own_style(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from|Matplotlib currently does not support")
        _drawn(plot, plot.height).savefig(written, format="svg", facecolor="none")
    text = written.getvalue()
    # The style block would apply to the whole page, and the metadata holds a date and addresses.
    text = re.sub(r"<(metadata|style)\b.*?</\1>|<!--.*?-->", "", text[text.index("<svg") :], flags=re.DOTALL)
    return re.sub(r"<[^>]+>\s*", lambda tag: _for_page(tag[0]), text)


def _for_page(tag: str) -> str:
    """Only tags are rewritten, so a label that spells a colour stays as it is."""
    if tag.startswith("<svg"):
        return re.sub(r' (width|height|version|xmlns(:\w+)?)="[^"]*"', "", tag.rstrip())
    tag = re.sub(r"#[0-9a-f]{6}\b(?=[;\"])", _themed, tag) if " style=" in tag else tag
    tag = re.sub(r"font: ([^;\"']*?)([\d.]+px) '[^;\"]*", r"font: \1\2 sans-serif", tag)  # older Matplotlib
    tag = re.sub(r"font-family: [^;\"]*;? ?", "", tag)
    tag = re.sub(r'^<(g|image)\b(.*?) id="[^"]*"', r"<\1\2", tag, flags=re.DOTALL)
    tag = re.sub(r' d="[^"]*"', lambda path: re.sub(r"(\.\d\d)\d+", r"\1", path[0]), tag)
    return re.sub(r"\s+", " ", tag).rstrip()


def _themed(colour: re.Match[str]) -> str:
    return f"var(--{VARIABLES[colour[0]]})" if colour[0] in VARIABLES else colour[0]


@contextmanager
def _own_style() -> Iterator[None]:
    with _SETTINGS, matplotlib.style.context(["default", _STYLE]):
        yield


def _drawn(plot: Plot, height: float, kind: type[Figure] = Figure) -> Figure:
    made = kind(figsize=(WIDTH, height), dpi=150, layout="constrained", facecolor=PAPER)
    FigureCanvasAgg(made)
    axes = made.add_subplot()
    # Ticks are made when the figure is drawn, which may be after this style has been left.
    axes.tick_params(colors=MUTED, labelsize=_STYLE["font.size"], grid_color=RULE)
    plot.draw(axes)
    return made

"""A `Document` as HTML that needs nothing else: no script, no font, no request of any kind."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from linlens import __version__
from linlens.records.finding import Finding, worst_first
from linlens.records.text import printable
from linlens.report.document import Document, Plot
from linlens.report.formatting import brief, feature_name, listed, phrase
from linlens.report.summaries import one_line

# However long a user's text is, the page stays small.
_LONGEST_CELL = 300
_LONGEST_PROSE = 4000
_ONE_LINE = 95


def whole_page(document: Document) -> str:
    return _templates().get_template("page.html").render(document=document)


def fragment(document: Document) -> str:
    """For a notebook: the same report, under styles that reach nothing outside it."""
    return _templates().get_template("report.html").render(document=document, embedded=True)


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("linlens.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_as_text,
    )
    environment.globals.update(version=__version__, embedded=False)
    environment.filters.update(
        cell=partial(printable, most=_LONGEST_CELL),
        kind=lambda block: type(block).__name__,
        breakable=lambda name: Markup("_<wbr>").join(name.split("_")),
        svg=_svg,
        one_line=partial(one_line, most=_ONE_LINE),
        message=_message,
        particulars=_particulars,
        worst_first=worst_first,
    )
    return environment


def _as_text(value: Any) -> Any:
    return value if isinstance(value, Markup) else printable(value, most=_LONGEST_PROSE, keep_lines=True)


def _svg(plot: Plot) -> Markup:
    from linlens.report.plots.canvas import svg  # A page without plots need not wait for Matplotlib.

    return Markup(svg(plot))


def _message(finding: Finding, poolings: dict[str, list[str | int]] | None) -> str:
    if not poolings:
        return finding.message
    first, *others = poolings[finding.code]
    also = f" Also under: {listed(dict.fromkeys(others))}." if others else ""
    return f"Pooling: {first}. {finding.message}{also}"


def _particulars(finding: Finding, names: dict[int, str] | None) -> list[tuple[str, str]]:
    pairs = [(phrase(key), brief(value)) for key, value in finding.evidence.items()]
    if finding.rows:
        pairs.append(("rows", listed(finding.rows, 12, total=finding.row_count)))
    if finding.features:
        pairs.append(("features", listed([feature_name(index, names) for index in finding.features], 12)))
    if finding.explains:
        pairs.append(("also explains", listed(finding.explains)))
    return pairs

"""Plain text that fits a terminal of 80 columns and 24 lines. It holds no markup and no control character."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size

from linlens.records.finding import Finding, worst_first
from linlens.records.text import counted, printable
from linlens.report.document import Table
from linlens.report.summaries import first_sentence, one_line

WIDTH = 80
HEIGHT = 23  # The prompt takes the last line.
_FEWEST_FINDING_LINES = 3
_SHORTENED = "Shortened to fit: the HTML report and the JSON have it all."

# A space at which `wrapped` does not break a line.
NO_BREAK = "\N{NO-BREAK SPACE}"


def wrapped(text: str, *, first: str = "", rest: str | None = None, most: int | None = None) -> list[str]:
    lines = textwrap.wrap(
        printable(text),
        WIDTH,
        initial_indent=first,
        subsequent_indent=" " * len(first) if rest is None else rest,
        max_lines=most,
        placeholder=" ...",
        break_on_hyphens=False,
    )
    return [line.replace(NO_BREAK, " ") for line in lines]


def facts(pairs: Sequence[tuple[str, str]], *, most: int = 3, room: int | None = None) -> list[str]:
    """Each value takes up to `most` lines, and fewer if that is the only way into `room` lines."""
    names = [printable(name, most=28) for name, _ in pairs]
    width = max(map(len, names), default=0) + 2
    lines = [
        line
        for name, (_, value) in zip(names, pairs, strict=True)
        for line in wrapped(value, first=name.ljust(width), most=most)
    ]
    if room is None or len(lines) <= room:
        return lines
    return facts(pairs, most=most - 1, room=room) if most > 1 else lines[:room]


def table(source: Table, *, widest: int = 28) -> list[str]:
    """A last column of prose takes what the others leave of the screen's width."""
    limits = [widest] * (len(source.columns) - 1) + [WIDTH if source.align[-1] == "p" else widest]
    rows = [list(map(_cut, row, limits)) for row in (source.columns, *source.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(cell: str, width: int, align: str) -> str:
        gap = " " * (width - cell_len(cell))
        return gap + cell if align == "r" else cell + gap

    lines = ["  ".join(map(padded, row, widths, source.align)).rstrip() for row in rows]
    return [_cut(line, WIDTH) for line in lines] if source.align[-1] == "p" else lines


def _cut(text: str, most: int) -> str:
    """By the cells that it fills, of which a Chinese letter takes two."""
    shown = printable(text)
    return shown if cell_len(shown) <= most else set_cell_size(shown, most - 3) + "..."


def room_after(head: Sequence[str], findings: Sequence[Finding]) -> int:
    """The lines that are free once the findings have the least that they can do with."""
    return HEIGHT - len(head) - (1 + min(len(findings), _FEWEST_FINDING_LINES) if findings else 0)


def with_findings(head: list[str], findings: Sequence[Finding], tail: list[str]) -> str:
    """One screen: the findings, worst first, get the lines that `head` and `tail` leave."""
    room = max(HEIGHT - len(head) - len(tail) - 1, 1)
    middle = ["", *_fitted(worst_first(findings), room)] if findings else []
    return "\n".join([*head, *middle, *tail])


def _fitted(findings: Sequence[Finding], room: int) -> list[str]:
    """Shorten the mildest findings first, by whole sentences, and only then leave any out."""
    forms = [_forms(finding) for finding in findings]
    shown = [form[0] for form in forms]
    # The worst finding keeps its fix for as long as the others have more than a sentence.
    others = range(len(forms) - 1, 0, -1)
    steps = [(index, level) for level in (1, 2) for index in others]
    for index, level in [*steps, (0, 1), *((index, 3) for index in others), (0, 2), (0, 3)]:
        if sum(map(len, shown)) <= room:
            break
        shown[index] = forms[index][level]
    lines = [line for form in shown for line in form]
    if len(lines) > room:
        kept = max(room - 1, 1)
        return [*lines[:kept], f"... and {counted(len(lines) - kept, 'more finding')}."]
    if any(form != whole[0] for form, whole in zip(shown, forms, strict=True)) and len(lines) < room:
        lines.append(_SHORTENED)
    return lines


def _forms(finding: Finding) -> list[list[str]]:
    """In full; its message; the message's first sentence; and one line, which is all that an `info` gets."""
    name = f"{finding.severity} {finding.code}: "
    whole, first, line = (
        wrapped(name + text, rest="  ")
        for text in (finding.message, first_sentence(finding), one_line(finding, WIDTH - len(name)))
    )
    if len(whole) == 1 or len(line) > 1:
        line = whole if len(whole) == 1 else wrapped(f"{name}See the report or the JSON.", most=1)
    if not finding.at_least("warning"):
        return [line] * 4
    fix = wrapped(finding.fix, first="  Fix: ", rest="  ")
    tried = [part for remedy in finding.remedies[:2] for part in wrapped(str(remedy), first="  Tried: ")]
    return [[*whole, *fix, *tried], whole, first, line]

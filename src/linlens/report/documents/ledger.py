"""A watched forward pass, for the terminal, for Markdown and for a page."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from linlens.records.ledger import Departure, Entry, Ledger, Site, TensorShape
from linlens.records.text import counted, printable
from linlens.report import screen
from linlens.report.document import Columns, Document, Prose, Section, Table

_ENTRIES_ON_SCREEN = 6
_DEPARTURES_ON_SCREEN = 3


def summary(ledger: Ledger) -> str:
    lines = screen.wrapped(_overview(ledger))
    if ledger.first:
        lines += ["", *departure_summary(ledger.first).splitlines()]
    for later in ledger.departures[1:_DEPARTURES_ON_SCREEN]:
        lines += screen.wrapped(f"Later: {later.code} at {_place(later.entry.site)}", most=1)
    end = ledger.first.entry.step + 1 if ledger.first else len(ledger.entries)
    lines.append("")
    for entry in ledger.entries[max(end - _ENTRIES_ON_SCREEN, 0) : end]:
        mark = ">" if ledger.first and entry.step == ledger.first.entry.step else " "
        said = f"{entry.operation} along {entry.acted_on} -> {_shape(entry.output)}"
        lines += screen.wrapped(said, first=f"{mark}{entry.step:>4}  ", most=2)
    return "\n".join(lines).rstrip()


def departure_summary(departure: Departure) -> str:
    # The place stays on one line, whole, so that an editor can jump to it.
    where = printable(f"{departure.file}:{departure.line}: {departure.code}")
    account = screen.wrapped(_account(departure), first="  ")
    return "\n".join([where, *account, *screen.wrapped(departure.fix, first="  Fix: ")])


def markdown(ledger: Ledger) -> str:
    lines = ["## Axis ledger", "", _escaped(_overview(ledger)), ""]
    for position, departure in enumerate(ledger.departures):
        heading = f"**{'Later' if position else 'First'} departure** (`{departure.code}`)"
        lines += [f"{heading}: {_escaped(_described(departure))}", ""]
    table = _table(ledger)
    rule = ["--:" if align == "r" else "---" for align in table.align]
    rows = [table.columns, rule, *([_escaped(cell) for cell in row] for row in table.rows)]
    return "\n".join([*lines, *(f"| {' | '.join(row)} |" for row in rows), "", table.caption, ""])


def document(ledger: Ledger) -> Document:
    first = ledger.first
    return Document(
        "Axis ledger",
        _overview(ledger),
        verdict=f"The first departure is at {_place(first.entry.site)}."
        if first
        else "No departure was seen.",
        tone="error" if first else "neutral",
        reasons=[_account(first), first.fix] if first else [],
        sections=[
            Section("Later departures", [Prose(_described(later)) for later in ledger.departures[1:]]),
            Section("Operations", [_table(ledger)]),
        ],
    )


def _overview(ledger: Ledger) -> str:
    said = f"{counted(len(ledger.entries) + ledger.omitted, 'operation')} watched, "
    said += f"{counted(len(ledger.departures), 'departure') if ledger.departures else 'no departure'} seen."
    if unfollowed := sum("unknown" in entry.acted_on for entry in ledger.entries):
        said += f" {unfollowed:,} acted on an unknown axis and could not be checked."
    if ledger.omitted:
        said += f" The last {ledger.omitted:,} were checked but are not listed."
    return said


def _account(departure: Departure) -> str:
    seen_later = departure.seen_at != departure.entry.site
    return departure.message + (f" It came to light at {_place(departure.seen_at)}." if seen_later else "")


def _described(departure: Departure) -> str:
    entry = departure.entry
    return (
        f"Step {entry.step}, {entry.operation} at {_place(entry.site)}. {_account(departure)} {departure.fix}"
    )


def _table(ledger: Ledger) -> Table:
    """The layers of a deep model repeat one another, so like operations from one line share a row."""
    faults = {departure.entry.step for departure in ledger.departures}
    alike: dict[Entry, list[Entry]] = {}
    for entry in ledger.entries:
        site = replace(entry.site, module=re.sub(r"\.\d+", ".*", entry.site.module or ""))
        key = replace(entry, step=entry.step * (entry.step in faults), site=site)
        alike.setdefault(key, []).append(entry)
    repeats = {entry: f" (x{len(others) + 1})" * bool(others) for entry, *others in alike.values()}
    columns: Columns[Entry] = {
        "step": lambda one: f"{one.step}{' (!)' * (one.step in faults)}{repeats[one]}",
        "where": lambda one: _place(one.site) + (f", {one.site.module}" if one.site.module else ""),
        "operation": lambda one: one.operation,
        "input": lambda one: ", ".join(map(_shape, one.inputs)),
        "output": lambda one: _shape(one.output),
        "acts on": lambda one: one.acted_on,
        "one vector is": lambda one: one.vector,
        "vectors": lambda one: "unknown" if one.vectors is None else f"{one.vectors:,}",
        "invariant to": lambda one: one.invariant_to,
    }
    caption = "(!) marks a departure, and (xN) an operation that ran N times alike."
    first = next((index for index, one in enumerate(repeats) if one.step in faults), None)
    return Table.of(repeats, columns, "lpnppnnrn", caption, wide=True, marked=first)


def _shape(tensor: TensorShape | None) -> str:
    if tensor is None:
        return "(raised)"
    axes = zip(tensor.axes, tensor.shape, strict=True)
    return f"[{', '.join(name if name == '1' else f'{name} {size}' for name, size in axes)}]"


def _place(site: Site) -> str:
    """A path that is fit to share: from the working folder or the installed package, else the name alone."""
    path = Path(site.file)
    if "site-packages" in path.parts:
        path = Path(*path.parts[path.parts.index("site-packages") + 1 :])
    elif path.is_absolute():
        path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else Path(path.name)
    return f"{path.as_posix()}:{site.line}"


def _escaped(text: str) -> str:
    # An underscore inside a word and a bracket with no link after it are already plain.
    return re.sub(
        r"[\\`*<|$~&]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\(", lambda mark: "\\" + mark[0], printable(text)
    )

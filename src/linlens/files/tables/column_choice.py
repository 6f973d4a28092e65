"""Which of a table's columns become features. Whatever is left out is named in a note."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa

from linlens.errors import InputError
from linlens.files.counters import EXAMINED_ROWS, SCREENED_ROWS, counter_kind, may_count
from linlens.files.request import IDENTIFIER, LABEL_NAMES, Names, ReadRequest, listed, plain_name, quoted
from linlens.files.tables.arrow_cells import contains, is_number, is_text, to_floats
from linlens.files.tables.dates import WITH_MONTH_NAME
from linlens.files.tables.numbers import is_missing, looks_numeric
from linlens.files.tables.sparse_vectors import is_sparse
from linlens.files.tables.table import Table
from linlens.files.tables.vector_cells import holds_vectors
from linlens.records.dataset import Choices, Column
from linlens.records.text import counted

Selection = list[tuple[int, Column]]  # a position in the table, and what is made of it

_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__|_c0|\.\.\.1")
_INDEX_NAME = re.compile(r"index|idx|level 0|row(id|names| nr| number)?|#|no|nr")
_DATE = rf"^\s*([0-9]{{1,4}}[-/.][0-9]{{1,2}}[-/.][0-9]{{1,4}}|[0-9]{{1,2}}:[0-9]{{2}}|{WITH_MONTH_NAME})"
_CODE = r"^\s*0[0-9]+\s*$"  # a leading zero, as in a postcode
_TIME_NAME = re.compile(r"\b(dates?|datetime|timestamp|datum|fecha|dob|born|birthday|(cre|upd)ated)\b")
_CLOCK_NAME = re.compile(r"\b(time|ts|epoch|at$)\b")
_WHO = re.compile(r"(patient|subject|participant|speaker|customer)( ?#)?")
_AMBIGUOUS = {
    "sorted": "moves steadily from the first row to the last: it is an id, which would give sorted labels "
    "away, or a feature that the table was sorted by",
    "large": "lies in the range of Unix times: it is a time, which may give the labels away, or a large "
    "quantity",
}
# Dates as numbers: 20240131, and a spreadsheet's count of days (1954 to 2119).
_DATE_SPANS = ((1900_01_01, 2100_12_31), (20_000, 80_000))
_VECTOR_NAME = re.compile(r"(?i)(embedding|vector)s?$")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{10,}={0,2}")
# A list of fractions inside a list or a record.
_INNER_VECTOR = re.compile(r"(?s)^[\[{].*?\[-?[0-9]+\.[-+0-9e]+, ?-?[0-9]")
_SAMPLE_CELLS = 200
_ADVICE = {
    "text": "--one-hot codes categories",
    "category": "--one-hot codes it",
    "row index": "--include puts it back",
    "identifier": "--include puts it back",
    "metadata": "--include puts it back",
    "date": "--include takes it",
}


def guess_features(table: Table, taken: set[int], request: ReadRequest) -> tuple[Selection, dict[int, str]]:
    """The features, and the kind of each column that was left out unasked."""
    lookup = table.lookup
    coded = set(lookup.select(request.one_hot, "--one-hot"))
    asked = lookup.select(request.features, "--features")
    named = {*asked, *lookup.select(request.include, "--include")}
    dropped = set(lookup.select(request.drop, "--drop"))
    if overlap := taken & {*coded, *named}:
        request.note(f"{listed(table.names[one] for one in overlap)} has another part, so it is no feature")
    candidates = [*asked, *sorted((coded | named) - set(asked))] if asked else range(len(table.names))
    selection: Selection = []
    left_out: dict[int, str] = {}
    for position in (one for one in candidates if one not in taken and one not in dropped):
        name = table.names[position]
        kind = "category" if position in coded else _kind(table, position)
        if kind == "number" and position not in named:
            if unused := _bookkeeping(table, position, request):
                left_out[position] = unused
                continue
        elif kind == "number" and _TIME_NAME.search(plain_name(name)):
            # A spreadsheet's count is in days as it stands, but 20240131 is not.
            kind = "date" if _lies_within(_values(table, position), _DATE_SPANS[0]) else kind
        if kind in ("number", "vector", "category") or (kind == "date" and position in named):
            selection.append((position, Column(name, kind)))  # type: ignore[arg-type]
        elif position in named:
            flag = "--features" if position in asked else "--include"
            raise InputError(
                f"{flag} names {quoted(name)}, which is {'an' if kind[0] in 'eu' else 'a'} {kind} "
                f"column; expected numbers. Code its categories with --one-hot {name}, or leave it out."
            )
        elif name or kind != "empty":
            left_out[position] = kind
    if not asked:
        guessed = _without_metadata(table, [one for one in selection if one[0] not in named], left_out)
        _require_plain_nesting(table, guessed, left_out, request)
        if request.like is None:
            left_out |= _counters(table, guessed, is_all=len(named) == 0)
        selection = [one for one in selection if one[0] not in left_out]
    if not selection:
        found = "; ".join(f"{quoted(table.names[one])} is {kind}" for one, kind in list(left_out.items())[:6])
        raise InputError(
            f"The table has no numeric columns to use as features ({found or 'none is left'}). Turn text "
            "into features with 'linlens embed' (in Python, read it with text=COLUMN), code categories with "
            "--one-hot, or name the columns with --features."
        )
    _note_guesses(table, selection, left_out, request)
    return selection, left_out


def _counters(table: Table, selection: Selection, *, is_all: bool) -> dict[int, str]:
    """The columns whose values count or date the rows, whatever their names. An only feature is none."""
    found: dict[int, str] = {}
    for position in (position for position, column in selection if column.kind == "number"):
        name = plain_name(table.names[position])
        is_time = _CLOCK_NAME.search(name) or _TIME_NAME.search(name)
        if is_time or may_count(_values(table, position, SCREENED_ROWS)):
            values = _values(table, position, EXAMINED_ROWS)
            if is_time and len(np.unique(values)) > SCREENED_ROWS and (np.diff(values) >= 0).all():
                found[position] = "date"
            elif kind := counter_kind(values):
                found[position] = "date" if is_time and kind == "large" else kind
    if is_all and len(found) == len(selection):
        return {}
    for name, doubt in ((table.names[at], _AMBIGUOUS[one]) for at, one in found.items() if one in _AMBIGUOUS):
        raise InputError(
            f"Column {quoted(name)} {doubt}. Leave it out with --drop {name!r}, or use it with "
            f"--include {name!r}."
        )
    return found


def _without_metadata(table: Table, selection: Selection, left_out: dict[int, str]) -> Selection:
    """What a reply says around its vector, such as a status code or a count of tokens, is no feature."""
    vectors = [column.name for _, column in selection if column.kind == "vector"]
    if not vectors:
        for position in left_out:
            first = next(iter(table.columns[position].drop_null()[:1].to_pylist()), "")
            name = table.names[position]
            is_encoded = _VECTOR_NAME.search(name) and _BASE64.fullmatch(str(first))
            if is_encoded or (
                left_out[position] in ("unusable", "text") and _INNER_VECTOR.search(str(first)[:10_000])
            ):
                raise InputError(
                    f"Column {quoted(name)} holds {quoted(first, 80)}: vectors in a form that is not "
                    "understood. Give each row one list of numbers, or leave the column out with --drop."
                )
        return selection
    is_reply = all(name in table.nested for name in vectors)
    for position, column in selection:
        if column.kind == "number" and (is_reply or column.name in table.nested):
            left_out[position] = "metadata"
    return [(position, column) for position, column in selection if position not in left_out]


def _require_plain_nesting(
    table: Table, selection: Selection, left_out: dict[int, str], request: ReadRequest
) -> None:
    """Nested members become features unasked only as one vector, or as a record of plain values."""
    nested = set(table.nested)
    inner = [column for _, column in selection if column.name in nested and column.kind != "category"]
    vectors = [column.name for column in inner if column.kind == "vector"]
    numbers = [column.name for column in inner if column.kind == "number"]
    owners = {name.partition(".")[0] for name in numbers}
    odd = [table.names[at] for at, kind in left_out.items() if kind == "unusable"]
    odd = [name for name in odd if name.partition(".")[0] in owners]
    if len(vectors) > 1 or odd or any(name.count(".") > 1 for name in numbers):
        beside = f", beside {listed(odd)}, which is not understood" if odd else ""
        raise InputError(
            f"The rows are nested, and hold {listed([*vectors, *numbers])}{beside}; expected one vector in "
            "each, or a record of numbers. Name the members that are features with --features."
        )
    if numbers:
        request.note(f"took the nested {listed(numbers)} for features; --drop leaves them out")


def _note_guesses(table: Table, selection: Selection, left_out: dict[int, str], request: ReadRequest) -> None:
    # An export of embeddings often carries figures on the side, which were not meant as features.
    vectors = [column.name for _, column in selection if column.kind == "vector"]
    if vectors and len(selection) > 1 and not request.features:
        request.note(
            f"joined {listed(column.name for _, column in selection)} into one vector for each row; "
            f"--features {vectors[0]} uses that column alone"
        )
    for kind in dict.fromkeys(left_out.values()):
        names = [table.names[one] or f"Unnamed: {one}" for one in left_out if left_out[one] == kind]
        advice = f"; {_ADVICE[kind]}" if kind in _ADVICE else ""
        request.note(f"left out the {kind} column{'s' * (len(names) > 1)} {listed(names, 12)}{advice}")


def match_features(table: Table, names: list[str], like: Choices, request: ReadRequest) -> Selection:
    """The first file's columns, in its order. `names` are the table's, made distinct."""
    lookup = Names(names)
    positions = [lookup.named(column.name) for column in like.columns]
    selection = [
        (one, column) for one, column in zip(positions, like.columns, strict=True) if one is not None
    ]
    if len({position for position, _ in selection}) < len(like.columns):
        found = {names[position] for position, _ in selection}
        absent = [one.name for one, place in zip(like.columns, positions, strict=True) if place is None]
        absent = absent or [column.name for column in like.columns if column.name not in found]
        raise InputError(
            f"The table lacks {counted(len(absent), 'column')} that the first file had as features: "
            f"{listed(absent)}. It has {listed(names, 12)}. Columns are matched by name: add or rename them."
        )
    known = {plain_name(name) for name in (*like.header, *request.column_names, "")}
    known |= {plain_name(table.names[position]) for position, _ in selection}
    unknown = [name for name in table.names if plain_name(name) not in known]
    if unknown:
        request.note(f"left out {listed(unknown)}, which the first file did not have")
    return selection


def likely_label(names: list[str]) -> str | None:
    return next((name for name in names if plain_name(name.rpartition(".")[2]) in LABEL_NAMES), None)


def is_identifier(table: Table, position: int) -> bool:
    """By its name. A plain `subject` may be a topic and `patient` a yes or no, so those must hold codes."""
    name, column = table.names[position], table.columns[position]
    if not (_WHO.fullmatch(name.strip().lower()) and (is_text(column) or is_number(column.type))):
        return bool(IDENTIFIER.search(name))
    cells = column.unique().drop_null()[:_SAMPLE_CELLS].to_pylist()
    return sum(bool(re.fullmatch(r"\S*[0-9]\S*", str(cell))) for cell in cells) > max(len(cells) / 2, 2)


def _kind(table: Table, position: int) -> str:
    column = table.columns[position]
    if column.null_count == len(column):
        return "empty"
    if is_number(column.type):
        return "number"
    if pa.types.is_temporal(column.type):
        return "date"
    if not is_text(column):
        return "vector" if is_sparse(column) or holds_vectors(column) else "unusable"
    sample = column[:: len(column) // _SAMPLE_CELLS + 1]
    # Parsing a whole column is wasted on text, so it is done only where the sample shows some number.
    may_be_numbers = any(map(looks_numeric, sample.drop_null().to_pylist()))
    if is_missing(sample).all():
        sample, may_be_numbers = column.filter(~is_missing(column))[:_SAMPLE_CELLS], True
        if not len(sample):
            return "empty"
    share = table.numerals(position).share if may_be_numbers else 0.0
    if share < 1 and is_identifier(table, position):
        return "identifier"
    if share < 1 and 2 * contains(sample, _DATE).sum() > len(sample):
        return "date"
    if share < 1 and holds_vectors(column):
        return "vector"
    # A column that is half numbers is one of numbers with faults, which are then refused by their line.
    return "number" if share >= 0.5 else "text"


def _bookkeeping(table: Table, position: int, request: ReadRequest) -> str | None:
    """What a column of numbers is, if its name or the file says that it is no quantity."""
    name, column = table.names[position], table.columns[position]
    plain = plain_name(name)
    is_first = position == 0 and len(table.names) > 1
    if name in table.index or (is_first and table.named and (not name or _UNNAMED.fullmatch(name))):
        return "row index"
    if name in table.nominal:
        return "category"
    if is_text(column) and contains(column, _CODE).any() and not contains(column, "[.,]").any():
        return "identifier"
    maybe_index = _INDEX_NAME.fullmatch(plain) or _UNNAMED.fullmatch(name)
    is_id = is_identifier(table, position)
    if not (maybe_index or is_id or _TIME_NAME.search(plain)):
        return None
    values = _values(table, position)
    if len(values) and _TIME_NAME.search(plain):
        if any(_lies_within(values, span) for span in _DATE_SPANS):
            return "date"
        if not counter_kind(values[:EXAMINED_ROWS]):
            request.note(
                f"used {quoted(name)} as a number, though it is named like a date; --drop leaves it out"
            )
    if not len(values) or not (values == np.floor(values)).all():
        return None
    if is_id:
        return "identifier"
    is_index = len(np.unique(values)) == len(values) or plain == "index" or name.startswith(("Unn", "__"))
    return "row index" if maybe_index and is_index else None


def _values(table: Table, position: int, rows: int | None = None) -> np.ndarray:
    if is_text(column := table.columns[position]):
        numerals = table.numerals(position)
        values = (numerals.with_comma if numerals.mark == "," else numerals.with_point)[:rows]
    else:
        values = np.asarray(to_floats(column[:rows]))
    return values[np.isfinite(values)]


def _lies_within(values: np.ndarray, span: tuple[int, int]) -> bool:
    return bool(len(values) and span[0] <= values.min() and values.max() <= span[1])

"""Where a table starts among its first rows: titles, the header, a row of units, the data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile

from linlens.errors import InputError
from linlens.files.request import LABEL_NAMES, TEXT_NAMES, ReadRequest, plain_name, quoted
from linlens.files.tables.numbers import MISSING_WORDS, looks_numeric
from linlens.files.tables.vector_cells import looks_like_vector
from linlens.records.dataset import Choices
from linlens.records.text import counted

Row = list[str]

_MOST_ROWS_ABOVE = 40
_LONGEST_NAME = 60
# So many cells that count 0, 1, 2, ... are pandas' column names even above whole numbers.
_SURE_COUNT = 5


@dataclass(frozen=True)
class TableHead:
    names: list[str]
    named: bool
    start: int  # the first row of data
    numeric: list[int]  # the columns that hold numbers or vectors
    spare: int  # how many columns at the end have neither a name nor a value in these rows
    in_doubt: bool = False  # the names are words above words, and only the whole table can show more

    @property
    def used_names(self) -> list[str]:
        return self.names[: len(self.names) - self.spare]


def is_value(cell: str) -> bool:
    return looks_numeric(cell) or looks_like_vector(cell)


def is_blank(row: Sequence[str]) -> bool:
    return not any(map(str.strip, row))


def is_remark(row: Sequence[str]) -> bool:
    return bool(row) and row[0].lstrip().startswith(("# ", "```", "// ", "#" if len(row) == 1 else "##"))


def find_head(rows: list[Row], request: ReadRequest) -> TableHead:
    rows = [[cell.strip() for cell in row] for row in rows]
    filled = [row for row in rows if not is_blank(row)]
    if not filled:
        raise InputError("The file is blank; expected rows of data. Check the export that wrote it.")
    body = [row for row in filled if len(row) > 1 or not is_remark(row)] or filled
    width = max(Counter(map(len, body[len(body) // 3 :])).items(), key=lambda item: (item[1], item[0]))[0]
    body = [row for row in body if len(row) == width]
    lower_half = body[len(body) // 2 :]
    numeric = [column for column in range(width) if _mostly_values([row[column] for row in lower_half])]
    top = _row_with_wanted_names(rows, width, numeric, request)
    named = top is not None
    in_doubt = not named and not numeric and request.header is None
    if top is None:
        top = _first_full_row(rows, body, numeric)
        named = _is_header(rows, top, numeric, request.like) if request.header is None else request.header
        if named and request.header is None:
            top = _best_of_stacked_headers(rows, top, numeric)
    if above := [row for row in rows[:top] if not is_blank(row)]:
        request.note(f"skipped {counted(len(above), 'row')} above the table, from {_shown(above[0])}")
    if not named:
        if request.header is None:
            request.note("found no header, so the columns are numbered from 0; --header says there is one")
        names = [f"col{column}" for column in range(width)]
        return TableHead(names, False, top, numeric, _spare(rows[top:], width))
    names, start = rows[top], top + 1
    if len(names) == width - 1 and _has_row_names(rows[start:], width):
        names = ["", *names]
    if len(names) > 1 and names[0].startswith("# "):
        names = [names[0][2:].strip(), *names[1:]]  # as numpy.savetxt writes a header
    if len(_values_in(names, numeric)) > len(numeric) / 2 and request.header is None:
        request.note(f"took the first row, {_shown(names)}, for a header; --no-header says that it is data")
    may_be_units = start + 1 < len(rows) and _is_units(rows[start], numeric)
    if may_be_units and not _recurs(rows[start], rows[start + 1 :], numeric):
        request.note(f"skipped the row below the header, {_shown(rows[start])}, which holds no numbers")
        start += 1
    numeric = [column for column in numeric if column < len(names)]
    spare = _spare([names, *rows[start:]], len(names))
    return TableHead(names, True, start, numeric, spare, in_doubt and not _has_usual_name(names))


def _has_usual_name(row: Row) -> bool:
    return any(plain_name(cell) in (*LABEL_NAMES, *TEXT_NAMES, "id") for cell in row)


def _spare(rows: list[Row], width: int) -> int:
    used = (column for column in range(width - 1, 0, -1) if any(row[column:] and row[column] for row in rows))
    return width - 1 - next(used, 0)


def _mostly_values(cells: list[str]) -> bool:
    cells = [cell for cell in cells if cell.lower() not in MISSING_WORDS][:15]
    return 2 * sum(map(is_value, cells)) > len(cells)


def _values_in(row: Row, numeric: list[int]) -> list[str]:
    return [row[column] for column in numeric if column < len(row) and is_value(row[column])]


def _words_in(row: Row, numeric: list[int]) -> list[str]:
    cells = [row[column] for column in numeric if column < len(row)]
    return [cell for cell in cells if not is_value(cell) and cell.lower() not in MISSING_WORDS]


def _recurs(row: Row, below: list[Row], numeric: list[int]) -> bool:
    """Whether one of the row's words comes again in its column, as a label does and a name does not."""
    others = [other for other in below if other != row and len(other) >= len(row)]
    texts = set(range(len(row))) - set(numeric)
    return any(other[column] == row[column] != "" for other in others for column in texts)


def _row_with_wanted_names(
    rows: list[Row], width: int, numeric: list[int], request: ReadRequest
) -> int | None:
    """The row that holds the names which the caller gave, or which the first file had."""
    if request.header is False:
        return None
    like = request.like
    known = [column.name for column in like.columns] if like and like.named else []
    wanted = {plain_name(name) for name in (*request.column_names, *known) if not looks_numeric(name)} - {""}
    # Below a row of numbers, a name is no header but a label that happens to be spelled like one.
    above = takewhile(lambda row: not _is_all_values(row, width), rows[:_MOST_ROWS_ABOVE])
    cells = [set(map(plain_name, row)) for row in rows[: len(list(above)) + 1]] if wanted else []
    # Of two rows with the names, one is a title or a group of columns: the other has more distinct cells.
    scores = [
        (len(wanted & names), len(names), -position)
        for position, names in enumerate(cells)
        if len(rows[position]) >= width - 1 and wanted & names
    ]
    if not scores:
        return None
    top = -max(scores)[2]
    return None if _values_in(rows[top], numeric) and _recurs(rows[top], rows[top + 1 :], numeric) else top


def _is_all_values(row: Row, width: int) -> bool:
    count = sum(map(is_value, row))
    return len(row) == width and count >= max(width - 1, 2)


def _first_full_row(rows: list[Row], body: list[Row], numeric: list[int]) -> int:
    """Titles fill one or two cells. A blank row sets off export details that are as wide as the table."""
    usual = sorted(sum(map(bool, row)) for row in body)[len(body) // 2]
    head = rows[:_MOST_ROWS_ABOVE]

    def is_full(row: Row) -> bool:
        count = sum(map(bool, row))
        if len(row) == 1 and is_remark(row):
            return False
        if row and row[0] and is_value(row[0]) and count == sum(map(is_value, row)):
            return True  # nothing but numbers: never a title
        if len(row) < len(body[0]) and _values_in(row, numeric) and _words_in(row, numeric):
            return False  # "Report, 2024"
        if len(row) == len(body[0]) and (_values_in(row, numeric) if usual > 2 else not row[0]) and count:
            return count > 1 or not row[0]
        return count >= min(usual, max(2, usual // 2 + 1)) and not row[0].endswith(":")

    first = next((position for position, row in enumerate(head) if is_full(row)), None)
    if first is None:
        return next(position for position, row in enumerate(rows) if not is_blank(row))
    for position in range(first + 1, len(head)):
        if sum(bool(_values_in(row, numeric)) for row in head[first:position]) > 1:
            break
        row = head[position]
        if is_blank(head[position - 1]) and _words_in(row, numeric) and not _values_in(row, numeric):
            return position if is_full(row) and row != head[first] else first
    return first


def _is_header(rows: list[Row], top: int, numeric: list[int], like: Choices | None) -> bool:
    first = rows[top]
    known = like.columns if like is not None and like.named else ()
    if len(known) > 1 and {column.name for column in known} <= set(first):
        return True
    below = [row for row in rows[top + 1 :] if len(row) >= len(first)]
    recurs = _recurs(first, below, numeric)
    if not numeric:
        if like is not None and like.header and not like.named and not _has_usual_name(first):
            return False
        return not recurs and max(map(len, first)) <= _LONGEST_NAME
    values, words = _values_in(first, numeric), _words_in(first, numeric)
    if not values:
        is_above_index = not first[0] and [row[0] for row in below[:2]] in (["0", "1"], ["1", "2"])
        return bool(words) or (is_above_index and not recurs)
    counts_from_zero = values == [str(number) for number in range(len(values))]
    if counts_from_zero and (len(values) > 1 or words or not first[0]):
        counting = [column for column in numeric if column < len(first) and first[column] in values]
        whole = all(row[column].lstrip("+-").isdigit() for row in below[:20] for column in counting)
        if not recurs and (words or len(values) >= _SURE_COUNT or not whole):
            return True
    if len(words) > len(values) and not recurs:
        return True
    if like is not None and not like.named:
        return False
    if not recurs and (words or _could_be_numbers_as_names(first, below, values, numeric)):
        raise InputError(
            f"The first row, {_shown(first)}, could be a header with numbers as names, or a row of data with "
            f"{quoted(words[0]) if words else 'a label of its own'} in it. Say which: --header or "
            "--no-header."
        )
    return False


def _could_be_numbers_as_names(first: Row, below: list[Row], values: list[str], numeric: list[int]) -> bool:
    """Years or wavelengths: whole numbers that rise, and rise in no row of the data."""

    def rising(cells: list[str]) -> bool:
        whole = all(cell.isascii() and cell.isdigit() and len(cell) < 10 for cell in cells)
        return whole and all(int(left) < int(right) for left, right in pairwise(cells))

    columns = [column for column in numeric if column < len(first)]
    if len(values) < 2 or not rising(values) or (len(columns) == len(first) and len(values) < _SURE_COUNT):
        return False
    return len(below) > 1 and not any(rising([row[column] for column in columns]) for row in below)


def _best_of_stacked_headers(rows: list[Row], top: int, numeric: list[int]) -> int:
    """Group names stand above the column names, and have gaps or repeats."""

    def distinct(row: Row) -> int:
        return len(set(row) - {""})

    while (
        top + 2 < len(rows) and _words_in(rows[top + 1], numeric) and not _values_in(rows[top + 1], numeric)
    ):
        if distinct(rows[top + 1]) <= distinct(rows[top]):
            break
        top += 1
    return top


def _is_units(row: Row, numeric: list[int]) -> bool:
    """In the only column of numbers a word is more likely a fault, unless it is set like a unit or a rule."""
    words = _words_in(row, numeric)
    is_set_off = any(word[0] + word[-1] in ("()", "[]", "--", ":-", "-:") for word in words)
    return not _values_in(row, numeric) and bool(words) and (len(numeric) > 1 or is_set_off)


def _has_row_names(rows: list[Row], width: int) -> bool:
    """R leaves the column of row names out of the header."""
    firsts = [row[0] for row in rows if len(row) == width]
    return len(set(firsts)) == len(firsts) > 1 and all(row[-1] for row in rows if len(row) == width)


def _shown(row: Row) -> str:
    return quoted(" | ".join(filter(None, row)))

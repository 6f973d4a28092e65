"""Which row of a label file belongs to which row of the data: by a key that both have, or by position."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linlens.errors import InputError
from linlens.files.parsed import Field, Parsed
from linlens.files.request import IDENTIFIER, ReadRequest, listed, plain_name, quoted
from linlens.files.shard_lists import natural_order
from linlens.files.tables.arrow_cells import TEXT, Cells, contains, is_opaque, mask, replaced, to_floats
from linlens.files.tables.cell_text import to_name
from linlens.records.text import counted

_ROW_INDEX = re.compile(r"|Unnamed: 0|__index_level_0__|(?i:index|idx)")
_NO_NAME = re.compile("col[0-9]+|[0-9]+")
_ROW_NAMES = "their names"


@dataclass(frozen=True)
class _KeyPair:
    """A column of the data and one of the label file, as text. A key of several columns has them joined."""

    name: str
    fields: tuple[str, ...]
    ours: Cells
    theirs: Cells
    same_name: bool  # their names say that they are the same thing

    @property
    def is_identifier(self) -> bool:
        return self.same_name and bool(IDENTIFIER.search(self.fields[0]))

    @property
    def shown(self) -> str:
        return self.name if self.name == _ROW_NAMES else _shown(self.name)


def shared_key(
    parsed: Parsed, fields: list[Field], labels: list[Field], request: ReadRequest
) -> tuple[tuple[str, ...], Cells | None]:
    """Those of the `fields` that are the key, and the label file's row for each row of the data.

    The rows are None if they are in order, or if there is no key. Whatever then speaks against pairing by
    position is refused.
    """
    pairs = list(_pairs(parsed, fields))
    for pair in _with_variants(pairs):
        is_unique = _is_unique(pair.theirs)
        if is_unique and pair.ours.equals(pair.theirs):
            return pair.fields, None
        if is_unique or (pair.is_identifier and _repeats_agree(pair.theirs, [*fields, *labels])):
            rows = pc.index_in(pair.ours, pair.theirs)
            if not _is_key(pair, rows):
                continue
            if not pair.is_identifier and _stays_in_place(rows, len(pair.theirs)):
                return pair.fields, None  # such as texts, a few of which were cleaned
            _account_for(pair, rows, request)
            return pair.fields, rows
    _require_written_order(parsed.sorted_ids)
    doubts = [doubt for pair in pairs if (doubt := _disagreement(pair))]
    if doubt := next(iter(doubts), None) or _shuffled_index(parsed, fields):
        raise InputError(
            f"The labels cannot be matched to the rows, since {doubt}. Give both files one column of ids; "
            "or, if they are in the same order, say so with --by-position."
        )
    return (), None


def _require_written_order(ids: list[str] | None) -> None:
    """HDF5 and safetensors sort their names. Only padded numbers are then surely in the order of writing."""
    if ids is None:
        return
    stems = {re.sub("[0-9]+", "0", name) for name in ids}
    if len(stems) > 1 or ids != sorted(ids, key=natural_order):
        raise InputError(
            f"The vectors are stored in the alphabetical order of their ids ({listed(ids)}), which need not "
            "be the order of these labels; expected a column of those ids beside the labels. Add one."
        )


def rows_by_position(parsed: Parsed, kept: np.ndarray) -> Cells | None:
    """An empty row that was skipped in one file still has its partner in the other."""
    ours = np.ones(parsed.n_rows, bool) if parsed.rows_kept is None else parsed.rows_kept
    if len(ours) != len(kept) or (ours == kept).all():
        return None
    return pa.array((np.cumsum(kept) - 1)[ours], mask=~kept[ours])


def in_order(field: Field, rows: Cells) -> Field:
    """A row that the file lacks gets a null."""
    values, sources = field.values, np.asarray(rows.fill_null(0))
    if not isinstance(values, np.ndarray):
        values = values.take(rows)
    elif not rows.null_count:
        values = values[sources]
    else:
        values = pa.array(values.tolist()).take(rows)

    def place(row: int) -> str:
        return field.place(int(sources[row])) if rows[row].is_valid else f"the label of row {row}"

    return replace(field, values=values, place=place)


def _is_key(pair: _KeyPair, rows: Cells) -> bool:
    """Words do not agree by chance. Numbers may, so their names must speak for them."""
    if pair.is_identifier or not contains(pair.ours, "^[-+.0-9eE]*$").all():
        return 2 * rows.null_count < len(rows)
    if rows.null_count or contains(pair.ours, "[.]").any():
        return False
    may_be_id = IDENTIFIER.search(pair.fields[0]) or _NO_NAME.fullmatch(pair.fields[0])
    return pair.same_name or bool(IDENTIFIER.search(pair.name) and may_be_id and _is_unique(pair.ours))


def _stays_in_place(rows: Cells, n_labels: int) -> bool:
    return len(rows) == n_labels and not mask(pc.not_equal(rows, np.arange(n_labels))).any()


def _account_for(pair: _KeyPair, rows: Cells, request: ReadRequest) -> None:
    if rows.null_count and request.missing not in ("drop", "keep"):
        first = pair.ours[int(np.argmax(mask(rows.is_null())))]
        raise InputError(
            f"There is no row for {listed(pair.fields)} {quoted(first)} ({rows.null_count:,} such in all); "
            "expected one for each row of the data. Add them, or use --missing drop."
        )
    unused = int((~mask(pc.is_in(pair.theirs, pair.ours))).sum())
    request.note(
        f"matched the labels to the rows by {pair.shown}"
        + ("" if pair.same_name else f" and the label file's {listed(pair.fields)}")
        + ", and not by position"
        + (f"; left out {counted(unused, 'label')} with no row" if unused else "")
    )


def _disagreement(pair: _KeyPair) -> str | None:
    """What these two columns, which gave no key, say against pairing by position."""
    if pair.ours.equals(pair.theirs) or contains(pair.ours, "^-?[0-9]*[.]").any():
        return None
    found = int(mask(pc.is_in(pair.ours, pair.theirs)).sum())
    if pair.is_identifier and 2 * found > len(pair.ours):
        raise InputError(
            f"{listed(pair.fields)} is in another order than in the data, and it repeats with different "
            "labels, so the rows cannot be matched. Give each row an id of its own, or sort both files alike."
        )
    if found == len(pair.ours) and (pair.same_name or _is_unique(pair.ours)):
        return f"{listed(pair.fields)} is no sure key, though its values are in another order than the data's"
    if pair.same_name or (IDENTIFIER.search(pair.name) and IDENTIFIER.search(pair.fields[0])):
        return f"only {found:,} of {len(pair.ours):,} rows find their {pair.shown} there"
    return None


def _shuffled_index(parsed: Parsed, fields: list[Field]) -> str | None:
    """A file that was shuffled or sorted shows it by its index. The other may have been, or not."""
    ours = (("the data", name, load()) for name, load in parsed.keys.items() if _is_key_name(name))
    theirs = (("the label file", one.name, one.values) for one in fields if _is_key_name(one.name))
    for owner, name, values in (*ours, *theirs):
        if (words := _words(values)) is None or (numbers := to_floats(words)).null_count:
            continue
        numbers = np.asarray(numbers)
        counts = _ROW_INDEX.fullmatch(name) or np.ptp(numbers) + 1 == len(numbers)
        if counts and (np.diff(numbers) < 0).any() and _is_unique(words):
            return f"only {owner} has {_shown(name)}, which is shuffled"
    return None


def _shown(name: str) -> str:
    return quoted(name) if name else "the row index"


def _is_key_name(name: str) -> bool:
    return bool(IDENTIFIER.search(name) or _ROW_INDEX.fullmatch(name))


def _is_unique(words: Cells) -> bool:
    return len(pc.unique(words)) == len(words)


def _repeats_agree(key: Cells, fields: list[Field]) -> bool:
    firsts = pc.index_in(key, key)
    columns = [_words(field.values) for field in fields]
    return all(words is not None and words.take(firsts).equals(words) for words in columns)


def _pairs(parsed: Parsed, fields: list[Field]) -> Iterator[_KeyPair]:
    """The surest first: identifiers, other columns of one name, names of rows, row indices."""
    keys = parsed.keys | ({_ROW_NAMES: lambda: pa.array(parsed.texts, TEXT)} if parsed.texts else {})
    ranked: list[tuple[int, str, Callable[[], Any], Field, bool]] = []
    leaves = {plain_name(field.name.rpartition(".")[2]): field for field in fields}
    for name, load in keys.items():
        named_alike = None if _NO_NAME.fullmatch(name) else leaves.get(plain_name(name.rpartition(".")[2]))
        for field in fields if name == _ROW_NAMES or _is_key_name(name) else filter(None, [named_alike]):
            are_ids = bool(IDENTIFIER.search(name) and IDENTIFIER.search(field.name))
            is_short = {plain_name(name), plain_name(field.name)} & {"id", "ids"}
            if _ROW_INDEX.fullmatch(name) and _ROW_INDEX.fullmatch(field.name):
                ranked.append((4, name, load, field, True))
            elif field is named_alike:
                ranked.append((0 if are_ids else 1, name, load, field, True))
            else:
                ranked.append((2 if are_ids else 3, name, load, field, bool(are_ids and is_short)))
    for _, name, load, field, same_name in sorted(ranked, key=lambda one: one[0]):
        if (theirs := _words(field.values)) is not None and (ours := _words(load())) is not None:
            yield _KeyPair(name, (field.name,), ours, theirs, same_name)


def _with_variants(pairs: list[_KeyPair]) -> Iterator[_KeyPair]:
    """Each pair; then the columns of one name together, as document and sentence; then "img/A.png" as "a"."""
    named_alike = [pair for pair in pairs if pair.same_name and not _ROW_INDEX.fullmatch(pair.name)]
    indices = [pair for pair in pairs if pair.same_name and _ROW_INDEX.fullmatch(pair.name)]
    yield from (pair for pair in pairs if not any(pair is one for one in indices))
    if len(named_alike) > 1:
        names, fields, ours, theirs = zip(
            *((one.name, one.fields[0], one.ours, one.theirs) for one in named_alike), strict=True
        )
        bar = pa.scalar(" | ", TEXT)
        joined = (pc.binary_join_element_wise(*side, bar) for side in (ours, theirs))
        yield _KeyPair(" and ".join(names), fields, next(joined), next(joined), True)
    for pair in pairs:
        if contains(pair.ours[:100], r"\pL").any() and _is_unique(stems := _stems(pair.ours)):
            yield replace(pair, ours=stems, theirs=_stems(pair.theirs))
    yield from indices


def _stems(words: Cells) -> Cells:
    return replaced(pc.utf8_lower(words), r"^.*[/\\]|\.[a-z][a-z0-9]{1,3}$", "")


def _words(values: Any) -> Cells | None:
    if isinstance(values, np.ndarray):
        if values.ndim != 1 or values.dtype.kind not in "iuUS":
            return None
        values = pa.array(values.tolist(), pa.string() if values.dtype.kind in "US" else None)
    if not hasattr(values, "type") or is_opaque(values):
        return None
    return pa.chunked_array(to_name(values).fill_null("")).combine_chunks()

"""Several labels for each row, as a [rows, targets] matrix: from columns, from vectors, or from lists."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from linlens.errors import InputError
from linlens.files.labels.row_values import RowValues, labels_of
from linlens.files.limits import require_memory
from linlens.files.parsed import LARGEST_EXACT, Field
from linlens.files.request import Names, ReadRequest, listed, quoted
from linlens.records.dataset import LabelForm
from linlens.records.text import counted


@dataclass(frozen=True)
class LabelMatrix(RowValues):
    names: tuple[str, ...] = ()
    form: LabelForm = "columns"
    text_targets: tuple[str, ...] = ()


def label_matrix(field: Field, request: ReadRequest) -> LabelMatrix | None:
    """None if the field has one label for each row."""
    if field.parts:
        return _from_columns(field, request)
    values = field.values
    if sparse.issparse(values):
        require_memory(8 * values.shape[0] * values.shape[1], f"The labels {quoted(field.name)}")
        values = values.toarray()
    if isinstance(values, np.ndarray) or hasattr(values, "ndim"):
        is_matrix = values.ndim == 2 and values.shape[1] > 1
        return _from_vectors(field, np.asarray(values), request) if is_matrix else None
    from linlens.files.labels import label_lists

    lists = label_lists.lists_in(field, request)
    if lists is None:
        return None
    if (vectors := label_lists.as_vectors(lists, field, request)) is not None:
        return _from_vectors(field, vectors, request)
    names, rows, columns = label_lists.memberships(lists, field, request)
    what = f"A column for each of the {len(names):,} labels in {quoted(field.name)}"
    require_memory(8 * len(lists) * len(names), what, "Leave out the rare labels.")
    matrix = np.zeros((len(lists), len(names)), np.int64)
    matrix[rows, columns] = 1
    return LabelMatrix(matrix, np.asarray(lists.is_null()), names=names, form="lists")


def _from_vectors(field: Field, vectors: np.ndarray, request: ReadRequest) -> LabelMatrix:
    known, width = request.like.targets if request.like else (), vectors.shape[1]
    names = (
        field.classes if len(field.classes) == width else tuple(f"{field.name}[{at}]" for at in range(width))
    )
    if known and len(known) != width and not set(known) < set(names):  # a command may have left some out
        raise InputError(
            f"{quoted(field.name)} has {width:,} labels for each row; expected {len(known):,}, as in the "
            f"first file ({listed(known)}). Give both files the same targets."
        )
    names = known if len(known) == width and len(field.classes) != width else names
    parts = tuple(_column_field(name, column) for name, column in zip(names, vectors.T, strict=True))
    return replace(_from_columns(replace(field, parts=parts), request), form="vector")


def _column_field(name: str, column: np.ndarray) -> Field:
    """A matrix has one type, so beside a column of text it holds numbers as text too."""
    if column.dtype.kind != "U":
        return Field(name, column)
    import pyarrow as pa

    return Field(name, pa.array(column.tolist(), pa.large_string()), untyped=True)


def _from_columns(field: Field, request: ReadRequest) -> LabelMatrix:
    like, parts = request.like, field.parts
    if like is not None and like.targets:
        lookup = Names([part.name for part in parts])
        found = [position for name in like.targets if (position := lookup.named(name)) is not None]
        if len(found) != len(like.targets):
            raise InputError(
                f"The labels are {listed(part.name for part in parts)}; expected {listed(like.targets)}, as "
                "in the first file. Give both files the same label columns."
            )
        names = like.targets
        columns = [
            labels_of(parts[position], request, as_text=name in like.text_targets)
            for name, position in zip(names, found, strict=True)
        ]
    else:
        names, columns = tuple(part.name for part in parts), [labels_of(part, request) for part in parts]
    if len({len(column.values) for column in columns}) > 1:
        raise InputError(f"{listed(names)} differ in length; expected one value for each row in each.")
    gaps = np.column_stack([column.absent for column in columns])
    if gaps.any():
        request.note(
            f"{counted(int(gaps.sum()), 'label')} missing in {listed(np.array(names)[gaps.any(axis=0)])}; "
            "each such row is kept for the other targets"
        )
    texts = tuple(name for name, one in zip(names, columns, strict=True) if one.values.dtype.kind == "U")
    matrix = _side_by_side([column.values for column in columns], gaps)
    return LabelMatrix(matrix, np.zeros(len(matrix), bool), names=names, text_targets=texts)


def _side_by_side(columns: list[np.ndarray], gaps: np.ndarray) -> np.ndarray:
    """Numbers with NaN for a gap; or, where floats would change a value, objects with None."""
    if any(
        one.dtype.kind == "U" or (one.dtype.kind in "iu" and np.abs(one).max(initial=0) > LARGEST_EXACT)
        for one in columns
    ):
        matrix = np.column_stack([one.astype(object) for one in columns])
        matrix[gaps] = None
        return matrix
    matrix = np.column_stack(columns)
    if gaps.any():
        return np.where(gaps, np.nan, matrix)
    return matrix.astype(np.int64) if matrix.dtype == bool else matrix

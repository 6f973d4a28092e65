"""Missing values among the features: refuse them, find their rows, or fill in the training means."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from linlens.errors import InputError
from linlens.files.limits import require_memory
from linlens.files.parsed import Parsed
from linlens.files.request import ReadRequest, listed, quoted
from linlens.records.dataset import Choices, Column, Dataset
from linlens.records.text import counted


def settle_gaps(parsed: Parsed, request: ReadRequest) -> np.ndarray:
    """Act on `request.missing`, and return which rows are to be dropped.

    An array that was not parsed from text may be huge, so it is searched only on request. Whoever computes
    with it later refuses NaN.
    """
    dropped = np.zeros(parsed.n_rows, bool)
    is_searched = request.missing != "keep" and (request.missing != "refuse" or parsed.describe_cell)
    if parsed.X is None or not is_searched:
        return dropped
    if not parsed.describe_cell and not sparse.issparse(parsed.X):
        advice = "Remove the missing values first, and leave out --missing."
        require_memory(8 * math.prod(parsed.X.shape), "With --missing, these features", advice)
        parsed.X = np.array(parsed.X, np.float32 if parsed.X.dtype.itemsize <= 2 else parsed.X.dtype)
    rows, features, values = _non_finite(parsed)
    if not len(rows):
        return dropped

    def describe(entry: int) -> str:
        row, feature = int(rows[entry]), int(features[entry])
        if parsed.describe_cell:
            return parsed.describe_cell(row, feature)
        return f"Row {row}, feature {feature}, is {values[entry]}"

    if np.isinf(values).any():
        raise InputError(
            f"{describe(int(np.argmax(np.isinf(values))))}; expected a finite number. Correct the value, or "
            "empty the cell and use --missing."
        )
    dropped[rows] = True
    starts = np.cumsum([column.width for column in parsed.choices.columns])
    # The features of a category or a vector come from one cell.
    cells = rows * len(starts) + starts.searchsorted(features, "right")
    count = len(np.unique(cells)) if len(starts) else len(rows)
    extent = f"{counted(count, 'missing value')} in {counted(int(dropped.sum()), 'row')}"
    if request.missing == "refuse":
        raise InputError(
            f"{describe(0)}; expected a number ({extent}). Use --missing drop to leave such rows out, or "
            "--missing mean to fill in the column's mean."
        )
    if request.missing == "drop":
        return dropped
    inherited = request.like.fill if request.like is not None else ()
    means = (
        np.array(inherited) if len(inherited) == parsed.X.shape[-1] else feature_means(parsed.X, parsed.mask)
    )
    if np.isnan(means[features]).any():
        feature = int(features[np.argmax(np.isnan(means[features]))])
        name = quoted(parsed.feature_names[feature]) if parsed.feature_names else feature
        raise InputError(f"Feature {name} has no values at all, so it has no mean. Leave it out with --drop.")
    entries = parsed.X.data if sparse.issparse(parsed.X) else parsed.X
    gaps = _gaps(parsed)
    entries[gaps] = means[features]
    parsed.gaps = (rows, features) if sparse.issparse(parsed.X) else np.nonzero(gaps)
    source = "the means of the first file" if len(inherited) else "their columns' means"
    request.note(f"filled {extent} with {source}")
    return np.zeros(parsed.n_rows, bool)


def add_indicators(parsed: Parsed, request: ReadRequest) -> None:
    """A last 0/1 feature for each column that has gaps, or that had them in the first file."""
    like, X, columns = request.like, parsed.X, parsed.choices.columns
    if X is None or not (like.indicators if like else request.missing == "indicator" and parsed.gaps):
        return
    if X.ndim != 2:
        raise InputError(
            "A was-missing feature needs [rows, features] data. Use --missing mean, or pool first."
        )
    rows, features = parsed.gaps or (
        _non_finite(parsed)[:2] if request.missing == "keep" else np.empty((2, 0), int)
    )
    known = columns or (like.columns if like else ())
    starts = np.cumsum([0, *(column.width for column in known)]) if known else np.arange(X.shape[1])
    firsts = starts[np.searchsorted(starts, features, side="right") - 1]
    flagged = np.array(like.indicators) if like else np.unique(firsts)
    is_flagged = np.isin(firsts, flagged)
    flags = np.zeros((X.shape[0], len(flagged)), X.dtype)
    flags[rows[is_flagged], np.searchsorted(flagged, firsts[is_flagged])] = 1
    parsed.X = (
        sparse.hstack([X, sparse.csr_array(flags)], format="csr")
        if sparse.issparse(X)
        else np.hstack([X, flags])
    )
    names = [known[at].name if known else str(at) for at in np.searchsorted(starts, flagged).tolist()]
    added = tuple(Column(name, "missing") for name in names)
    if parsed.feature_names:
        parsed.feature_names += [column.feature_names[0] for column in added]
    parsed.choices = replace(
        parsed.choices, columns=columns and columns + added, indicators=tuple(flagged.tolist())
    )
    request.note(f"added a was-missing feature for {listed(names)}")


def without_indicators(choices: Choices) -> Choices:
    """As the first file was before its was-missing features were added, which is what a file can hold."""
    if not choices.indicators or choices.n_features is None:
        return choices
    width = choices.n_features - len(choices.indicators)
    columns = tuple(column for column in choices.columns if column.kind != "missing")
    return replace(choices, n_features=width, columns=columns, fill=choices.fill[:width])


def with_means_of(dataset: Dataset, rows: np.ndarray) -> Dataset:
    """A copy whose gaps and `choices.fill` hold the means of these rows alone; 0 where they have no value."""
    X, gaps = dataset.X, dataset.gaps
    if gaps is None and not dataset.choices.fill:
        return dataset
    if gaps is not None:
        X = X.copy()
        X[gaps] = np.nan
    means = np.nan_to_num(feature_means(X[rows], None if dataset.mask is None else dataset.mask[rows]))
    if gaps is not None:
        X[gaps] = means[gaps[-1]]
    return replace(dataset, X=X, choices=replace(dataset.choices, fill=tuple(means.tolist())))


def feature_means(X: Any, mask: np.ndarray | None = None) -> np.ndarray:
    """Over the values that are there, padding aside; NaN for a feature that has none."""
    with np.errstate(all="ignore"):
        if sparse.issparse(X):
            gaps = np.isnan(X.data)
            totals = np.bincount(X.indices[~gaps], X.data[~gaps], X.shape[1])
            return totals / (X.shape[0] - np.bincount(X.indices[gaps], minlength=X.shape[1]))
        vectors = X.reshape(-1, X.shape[-1]) if mask is None else X[mask != 0]
        means = vectors.mean(axis=0, dtype=np.float64)
        if np.isnan(means).any():
            present = ~np.isnan(vectors)
            means = vectors.sum(axis=0, dtype=np.float64, where=present) / present.sum(axis=0)
        return means


def _gaps(parsed: Parsed) -> np.ndarray:
    gaps = ~np.isfinite(parsed.X.data if sparse.issparse(parsed.X) else parsed.X)
    return gaps if parsed.mask is None else gaps & (parsed.mask != 0)[..., None]


def _non_finite(parsed: Parsed) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    X = parsed.X
    entries = X.data if sparse.issparse(X) else X
    with np.errstate(all="ignore"):
        if np.isfinite(entries.sum()):
            return np.empty(0, int), np.empty(0, int), np.empty(0)
    found = np.nonzero(_gaps(parsed))
    if sparse.issparse(X):
        return np.searchsorted(X.indptr, found[0], side="right") - 1, X.indices[found], entries[found]
    return found[0], found[-1], entries[found]

"""A way to plant each fault into healthy embeddings, at several strengths.

A planter takes a `Base`, a strength and a generator, and returns the arguments of `linlens.inspect`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Base:
    """Pooled vectors `X` with binary labels `y`, and a padded batch of `tokens` with its `mask`."""

    X: np.ndarray
    y: np.ndarray
    tokens: np.ndarray
    mask: np.ndarray


@dataclass(frozen=True)
class Fault:
    """`strengths` rise. From the index `certain` on, the tests require a warning or an error."""

    code: str
    description: str
    strengths: tuple[float, ...]
    certain: int
    plant: Callable[[Base, Any, np.random.Generator], dict[str, Any]]


FAULTS: list[Fault] = []


def fault(code: str, description: str, *strengths: float, certain: int = 0) -> Callable:
    return lambda plant: FAULTS.append(Fault(code, description, strengths, certain, plant))


def changed(X, where, values):
    X = X.copy()
    X[where] = values
    return X


def some_rows(X, count, rng):
    return rng.choice(len(X), count, replace=False)


def live_columns(X, count, rng):
    return rng.choice(np.flatnonzero(X.std(axis=0) > 1e-4), count, replace=False)


def halves(X, rng):
    order = rng.permutation(len(X))
    return X[order[::2]], X[order[1::2]]


def unit(X, axis=-1):
    return X / np.maximum(np.linalg.norm(X, axis=axis, keepdims=True), 1e-12)


@fault("non_finite", "N values are NaN", 1, 10, 100)
def _(base, count, rng):
    return {"X": changed(base.X, (some_rows(base.X, count, rng), 5), np.nan)}


@fault("zero_rows", "N rows are zero", 1, 10, 100)
def _(base, count, rng):
    return {"X": changed(base.X, some_rows(base.X, count, rng), 0)}


@fault("norm_collapse", "the norm is N", 1e-3, 1e-5, 1e-8, certain=1)
def _(base, norm, rng):
    return {"X": base.X * norm / np.median(np.linalg.norm(base.X, axis=1))}


@fault("direction_collapse", "an offset of N times the norm", 3, 15, 100, certain=1)
def _(base, times, rng):
    length = np.median(np.linalg.norm(base.X, axis=1))
    return {"X": base.X + times * length * unit(rng.standard_normal(base.X.shape[1]))}


@fault("rank_collapse", "only N components are kept", 150, 50, 5, certain=1)
def _(base, rank, rng):
    mean = base.X.mean(axis=0)
    U, s, Vt = np.linalg.svd(base.X - mean, full_matrices=False)
    return {"X": mean + (U[:, :rank] * s[:rank]) @ Vt[:rank]}


@fault("scale_imbalance", "one coordinate varies N times as much", 10, 30, 1000, certain=1)
def _(base, times, rng):
    (column,) = live_columns(base.X, 1, rng)
    return {"X": changed(base.X, np.s_[:, column], times * (base.X[:, column] - base.X[:, column].mean()))}


@fault("rogue_features", "two coordinates are offset by N times the norm", 1, 2, 10, certain=1)
def _(base, times, rng):
    columns, length = live_columns(base.X, 2, rng), np.median(np.linalg.norm(base.X, axis=1))
    return {"X": changed(base.X, np.s_[:, columns], base.X[:, columns] + times * length)}


@fault("outlier_rows", "three rows are N times as long", 3, 10, 1000, certain=1)
def _(base, times, rng):
    rows = some_rows(base.X, 3, rng)
    return {"X": changed(base.X, rows, times * base.X[rows])}


@fault("outlier_rows", "token 0 gets N times the norm in one coordinate", 3, 10, 100, certain=1)
def _(base, times, rng):
    length = np.median(np.linalg.norm(base.tokens[base.mask == 1], axis=1))
    return {"X": changed(base.tokens, np.s_[:, 0, 7], times * length), "mask": base.mask}


@fault("constant_features", "a share N of the coordinates is zero", 0.1, 0.6, 0.9, certain=1)
def _(base, share, rng):
    return {"X": changed(base.X, np.s_[:, live_columns(base.X, int(share * base.X.shape[1]), rng)], 0)}


@fault("norm_spread", "rows are scaled by 1 to N", 2, 10, 100, certain=1)
def _(base, most, rng):
    return {"X": base.X * most ** rng.random((len(base.X), 1))}


@fault("wrong_axis_normalization", "normalised over N tokens", 2, 8, 32)
def _(base, count, rng):
    return {"X": unit(base.tokens[:, :count], axis=1), "mask": base.mask[:, :count]}


@fault("unmasked_padding", "the model's own padding, in batches cut to N tokens", 16, 32, 48, certain=1)
def _(base, count, rng):
    return {"X": base.tokens[:, :count]}


@fault("unmasked_padding", "zero padding, in batches cut to N tokens", 16, 32, 48)
def _(base, count, rng):
    return {"X": (base.tokens * base.mask[..., None])[:, :count]}


@fault("duplicate_rows", "N rows are repeated, with noise of 1e-6", 1, 10, 100, certain=1)
def _(base, count, rng):
    copies = base.X[some_rows(base.X, count, rng)]
    return {"X": np.vstack([base.X, copies * (1 + 1e-6 * rng.standard_normal(copies.shape))])}


@fault("conflicting_labels", "N rows are repeated with the other label", 1, 10, 100)
def _(base, count, rng):
    rows = some_rows(base.X, count, rng)
    return {"X": np.vstack([base.X, base.X[rows]]), "y": np.append(base.y, 1 - base.y[rows])}


@fault("label_leak", "one coordinate is the label plus noise of deviation N", 0.5, 0.15, 0, certain=1)
def _(base, noise, rng):
    leak = np.median(base.X.std(axis=0)) * (base.y + noise * rng.standard_normal(len(base.y)))
    return {"X": changed(base.X, np.s_[:, 11], leak), "y": base.y}


@fault("free_separability", "N rows for each of 100 coordinates", 1.5, 1, 0.3, certain=1)
def _(base, ratio, rng):
    rows = some_rows(base.X, int(100 * ratio), rng)
    return {"X": base.X[rows][:, live_columns(base.X, 100, rng)], "y": base.y[rows]}


@fault("dimension_mismatch", "the model has N more weights", 1, 10, 384)
def _(base, extra, rng):
    return {"X": base.X, "model": (rng.standard_normal(base.X.shape[1] + extra), 0.0)}


@fault("one_sided_scores", "the intercept is off by N deviations of the score", 1, 4, 100, certain=1)
def _(base, offset, rng):
    w = rng.standard_normal(base.X.shape[1])
    scores = base.X @ w
    return {"X": base.X, "model": (w, offset * scores.std() - scores.mean())}


@fault("overlap", "N rows are on both sides, with noise of 1e-6", 1, 10, 100)
def _(base, count, rng):
    ours, theirs = halves(base.X, rng)
    copies = ours[:count] * (1 + 1e-6 * rng.standard_normal(ours[:count].shape))
    return {"X": ours, "against": np.vstack([theirs, copies])}


@fault("drift", "every mean moves by N deviations", 0.1, 0.5, 2, certain=1)
def _(base, shift, rng):
    ours, theirs = halves(base.X, rng)
    return {"X": ours + shift * base.X.std(axis=0) * rng.choice([-1, 1], ours.shape[1]), "against": theirs}


@fault("drift", "one coordinate is multiplied by N", 1.5, 5, 10, certain=1)
def _(base, times, rng):
    (ours, theirs), (column,) = halves(base.X, rng), live_columns(base.X, 1, rng)
    return {"X": ours, "against": changed(theirs, np.s_[:, column], times * theirs[:, column])}


@fault("drift", "only one side is normalised; the other has norm N", 1.1, 2, 10)
def _(base, norm, rng):
    ours, theirs = halves(base.X, rng)
    return {"X": ours * norm / np.median(np.linalg.norm(ours, axis=1)), "against": unit(theirs)}

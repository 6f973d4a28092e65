"""Which rows are separate observations. Copies of a row are not, nor is a group that training has seen.

Equal rows need not be copies: three yes-or-no columns give only eight vectors, however many people answer.
Such coincidences are about as frequent as the columns' own repeats predict, and copies far more so.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from linlens.checks.duplicates import duplicate_groups
from linlens.evaluation.examples import Examples, Some
from linlens.evaluation.intervals import Sampling
from linlens.evaluation.splits import fewest_units
from linlens.geometry.scores import scores_of
from linlens.rows import Rows
from linlens.rows.views.rescaled import whole_matrix

# Equal rows are copies once they are this many times as frequent as independent columns would make them.
# Columns do depend on each other, so much more is allowed where equal rows often differ in their labels.
_EXCESS, _EXCESS_IF_LABELS_DIFFER = 10.0, 1e4
# Less is allowed where most rows repeat, which can fake a claim, and enough vectors remain for a real one:
# from the first figure, where equal rows have one label, to the second, where they differ as any rows do.
_EXCESS_IF_MOST_REPEAT, _ENOUGH_VECTORS = (3.0, 100.0), 20
_DIFFERING_LABELS = 0.1  # as a share of how often any two rows differ
_SAMPLED_VALUES, _SAMPLED_ROWS = 1 << 17, (100, 2000)
# A column of at least this many values is a measurement, unless they lie on a grid.
_FEWEST_MEASURED, _OFF_GRID = 8, 0.05
# A row that many groups share, such as a common first word, must not chain them into one.
_LARGEST_JOINED_SHARE = 0.1
# A unit each to fit on, to validate on and to hold out, and one to spare for a threshold.
_FEWEST_UNITS = 5
# With fewer shared numbers than this, the rows cannot show that they name different groups.
_FEWEST_COMPARED = 20
_PROJECTIONS = 32
# Shared groups resemble each other once the mean resemblance is this share of its spread. As a z-score that
# is held between these two, so that few groups err towards caution and many notice a faint resemblance.
_RESEMBLANCE, _Z_RANGE = 0.25, (1.5, 4.0)


def related(
    sets: Sequence[Some],
    inputs: Sequence[Rows] | Sequence[np.ndarray],
    *,
    independent_rows: bool = False,
) -> list[Some]:
    """The sets with copies joined into groups, and with the groups that they share with the first marked.

    The first set trains, and the others are test and transfer sets. `inputs` has each set as the model sees
    it: a matrix, whose rows may be equal by chance; or a key for each row, such as a digest of its tokens.
    """
    matrices = [one for one in inputs if isinstance(one, Rows)]
    if matrices:
        contents = duplicate_groups(*matrices)
    else:
        codes = np.unique(np.concatenate(cast("list[np.ndarray]", inputs)), return_inverse=True)[1]
        contents = np.split(codes, np.cumsum([len(one) for one in sets])[:-1])

    def marked(*places: int) -> Some:
        """The last of these sets, judged together with the first."""
        one, features = sets[places[-1]], [matrices[at] for at in places if matrices]
        copied = not independent_rows
        if copied and matrices:
            # Word types recur by design: the control task measures what memorising them is worth.
            labels, ids = [sets[at].values for at in places], [contents[at] for at in places]
            copied = one.types is None and _are_copies(features, labels, ids)
        shared = _in_training_group(sets[0], one, features) if places[-1] else None
        return replace(one, contents=contents[places[-1]], copied=copied, in_training_group=shared)

    data = marked(0)
    if fewest_units(data.target, (joined := _joined(data)).groups) >= _FEWEST_UNITS:
        data = joined
    return [data, *(_joined(marked(0, place)) for place in range(1, len(sets)))]


def independent_rows(
    held: Examples, seen: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """The held-out rows that a verdict may rest on, and their groups. `seen` is from `repeats_training`.

    None is a copy of a training row or of another one, or is from a group that trained. Where a few large
    groups would drown the rest, each gives only a sample of its rows.
    """
    usable = np.ones(len(held), bool) if held.in_training_group is None else ~held.in_training_group
    if held.copied and held.contents is not None:
        usable &= ~seen
        usable[usable] = some_rows_each(held.contents[usable], rng)
    rows = np.flatnonzero(usable)
    if held.groups is None or held.only_repeats:
        return rows, None
    while Sampling(groups := held.groups[rows]).is_uneven():
        rows = rows[some_rows_each(groups, rng, np.bincount(groups).max() // 2)]
    return rows, groups


def repeats_training(held: Examples, training: Examples) -> np.ndarray:
    """Which held-out rows equal a training row."""
    if held.contents is None or training.contents is None:
        return np.zeros(len(held), bool)
    return np.isin(held.contents, training.contents)


def shared_groups(data: Examples, test: Examples) -> np.ndarray:
    """For each test row, the place of its group among the sorted training groups, or -1."""
    if data.given_groups is None or test.given_groups is None:
        return np.full(len(test), -1)
    names = np.unique(data.given_groups).tolist()
    # One file's reader may have found the number 7 where the other's found the text "7".
    place_of = {key: place for place, name in enumerate(names) for key in (str(name), name)}
    theirs, member_of = np.unique(test.given_groups, return_inverse=True)
    return np.array([place_of.get(name, place_of.get(str(name), -1)) for name in theirs.tolist()])[member_of]


def some_rows_each(units: np.ndarray, rng: np.random.Generator, most: int = 1) -> np.ndarray:
    """A mask of `most` random rows of each unit, or all that it has."""
    order = np.lexsort((rng.random(len(units)), units))
    kept = np.empty(len(units), bool)
    kept[order] = np.arange(len(units)) - np.searchsorted(units[order], units[order]) < most
    return kept


def _joined(sample: Some) -> Some:
    if not sample.copied or sample.contents is None:
        return sample
    distinct, vectors = np.unique(sample.contents, return_inverse=True)
    if len(distinct) == len(sample):
        return sample
    if sample.groups is None:
        return replace(sample, groups=vectors, only_repeats=True)
    count = int(sample.groups.max()) + 1
    links = sparse.coo_array(
        (np.ones(len(sample)), (sample.groups, count + vectors)), shape=(count + len(distinct),) * 2
    )
    components = connected_components(links, directed=False)[1][sample.groups]
    joined = np.unique(components, return_inverse=True)[1]
    largest = max(2 * np.bincount(sample.groups).max(), _LARGEST_JOINED_SHARE * len(sample))
    return replace(sample, groups=joined) if np.bincount(joined).max() <= largest else sample


def _are_copies(matrices: list[Rows], values: list[np.ndarray], vectors: list[np.ndarray]) -> bool:
    ids = np.concatenate(vectors)
    equal_pairs, all_pairs = _pairs(ids), len(ids) * (len(ids) - 1)
    if not equal_pairs:
        return False
    labels = np.unique(np.concatenate(values), return_inverse=True)[1]
    differing = 1 - _pairs(ids * (labels.max() + 1) + labels) / equal_pairs
    differing /= 1 - _pairs(labels) / all_pairs or 1.0
    labels_differ = differing > _DIFFERING_LABELS
    count = np.clip(_SAMPLED_VALUES / max(matrices[0].values_per_copy, 1), *_SAMPLED_ROWS)
    rng, share = np.random.default_rng(0), count / len(ids)
    picked = [np.flatnonzero(rng.random(len(one)) < share) for one in matrices]
    parts = [one.select(rows) for one, rows in zip(matrices, picked, strict=True) if len(rows)]
    matrix = sparse.vstack(
        [sparse.csr_array(whole_matrix(part).astype(np.float64)) for part in parts]
    ).tocsc()
    if not labels_differ and _has_measurement(matrix):
        return True
    excess = _EXCESS_IF_LABELS_DIFFER if labels_differ else _EXCESS
    most_repeat = any(2 * len(np.unique(part)) <= len(part) for part in vectors)
    if most_repeat and len(np.unique(ids)) >= _ENOUGH_VECTORS:
        least, most = _EXCESS_IF_MOST_REPEAT
        excess = least * (most / least) ** differing**2  # a few coincidences among copies change little
    return equal_pairs / all_pairs > excess * _coincidence(matrix)


def _pairs(values: np.ndarray) -> float:
    """Ordered pairs of different rows with one value."""
    counts = np.unique(values, return_counts=True)[1].astype(np.float64)
    return float(counts @ (counts - 1))


def _coincidence(matrix: sparse.csc_array) -> float:
    """The chance that two rows are equal, were the columns independent."""
    rows, stored = matrix.shape[0], np.diff(matrix.indptr)
    keys = np.repeat(np.arange(matrix.shape[1]), stored) + 1j * matrix.data
    found, counts = np.unique(keys, return_counts=True)
    pairs = np.bincount(found.real.astype(np.intp), counts * (counts - 1.0), len(stored))
    return float(np.prod((pairs + (rows - stored) * (rows - stored - 1.0)) / (rows * (rows - 1))))


def _has_measurement(matrix: sparse.csc_array) -> bool:
    """Whether a column's values are too finely spaced to recur by chance."""
    for column in np.flatnonzero(np.diff(matrix.indptr) >= _FEWEST_MEASURED):
        gaps = np.diff(np.unique(matrix.data[matrix.indptr[column] : matrix.indptr[column + 1]]))
        if len(gaps) + 1 >= _FEWEST_MEASURED and np.any(gaps % 1):
            steps = gaps / gaps.min()
            if np.median(np.abs(steps - steps.round())) > _OFF_GRID:
                return True
    return False


def _in_training_group(data: Examples, test: Examples, matrices: list[Rows]) -> np.ndarray | None:
    places = shared_groups(data, test)
    return None if places.max() < 0 or _numbered_apart(data, test, places, matrices) else places >= 0


def _numbered_apart(data: Examples, test: Examples, places: np.ndarray, matrices: list[Rows]) -> bool:
    """Whether each set just counts its own groups, as two files number their sentences.

    Then a test group is no more like the training group of its number than like the next one, in its
    labels or in its features, if those are known.
    """
    ours, theirs, shared = np.asarray(data.given_groups), np.asarray(test.given_groups), np.unique(places)
    shared = shared[shared >= 0]
    counting = all(
        side.dtype.kind in "iu" and side[0] in (0, 1) and np.all(side[1:] >= side[:-1])
        for side in (ours, theirs)
    )
    if not counting or len(shared) < _FEWEST_COMPARED:
        return False
    rng, width = np.random.default_rng(0), matrices[0].n_features if matrices else 0
    directions = np.eye(width) if width <= _PROJECTIONS else rng.normal(size=(_PROJECTIONS, width))
    label_vectors = rng.normal(size=(len(test.target.names), _PROJECTIONS))
    means, labels = [], []
    for sample, groups in ((data, np.unique(ours, return_inverse=True)[1]), (test, places)):
        inside = np.flatnonzero(np.isin(groups, shared))
        group = np.searchsorted(shared, groups[inside])
        mean = sparse.csr_array((1 / np.bincount(group)[group], (group, inside)), (len(shared), len(sample)))
        means.append(mean)
        labels.append(mean @ (label_vectors[sample.values] if len(label_vectors) else sample.values[:, None]))
    projected = (scores_of(rows, directions, np.zeros(len(directions))) for rows in matrices)
    features = [mean @ values for mean, values in zip(means, projected, strict=False)]
    return not (np.array_equal(*labels) or _resemble(*labels) or (features and _resemble(*features)))


def _resemble(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether row i of `first` is more like row i of `second` than like row i + 1."""
    spread = first.std(axis=0) * second.std(axis=0)
    products = (first - first.mean(axis=0)) * (second - np.roll(second, -1, axis=0))
    gains = products @ (1 / np.where(spread > 0, spread, np.inf))
    z = np.clip(_RESEMBLANCE * math.sqrt(len(gains)), *_Z_RANGE)
    return bool(gains.sum() > z * np.linalg.norm(gains))

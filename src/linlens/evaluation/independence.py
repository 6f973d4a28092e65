"""Which rows are separate observations. Copies of a row are not, nor is a group that training has seen.

Equal rows need not be copies: three yes-or-no columns give only eight vectors, however many people answer.
Such coincidences are about as frequent as the columns' own repeats predict, and copies far more so.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from linlens.checks.duplicates import duplicate_groups
from linlens.evaluation.samples import Sample
from linlens.evaluation.settings import Settings
from linlens.evaluation.splits import fewest_units
from linlens.geometry.scores import scores_of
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


def with_repeats_joined(sample: Sample, settings: Settings) -> Sample:
    """The sample with copies of a row in one group, so that no split parts them."""
    return with_dependence(sample, None, settings)[0]


def with_dependence(data: Sample, test: Sample | None, settings: Settings) -> tuple[Sample, Sample | None]:
    """Both samples with their copies joined, and the test set with the groups that it shares marked."""
    if test is not None:
        test = replace(test, in_training_group=_in_training_group(data, test))
    elif data.vectors is not None:
        return data, None
    samples = [data] if test is None else [data, test]
    vectors = duplicate_groups(*(sample.rows for sample in samples))
    # Word types recur by design: the control task measures what memorising them is worth.
    copied = not settings.independent_rows and data.types is None and _are_copies(samples, vectors)
    data, *tests = (
        replace(one, vectors=ids, copied=copied) for one, ids in zip(samples, vectors, strict=True)
    )
    if (
        not settings.keep_split
        and fewest_units((joined := _joined(data)).target, joined.groups) >= _FEWEST_UNITS
    ):
        data = joined
    return data, _joined(tests[0]) if tests else None


def shared_groups(data: Sample, test: Sample) -> np.ndarray:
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


def _joined(sample: Sample) -> Sample:
    if not sample.copied or sample.vectors is None:
        return sample
    distinct, vectors = np.unique(sample.vectors, return_inverse=True)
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


def _are_copies(samples: list[Sample], vectors: list[np.ndarray]) -> bool:
    ids = np.concatenate(vectors)
    equal_pairs, all_pairs = _pairs(ids), len(ids) * (len(ids) - 1)
    if not equal_pairs:
        return False
    labels = np.unique(np.concatenate([sample.values for sample in samples]), return_inverse=True)[1]
    differing = 1 - _pairs(ids * (labels.max() + 1) + labels) / equal_pairs
    differing /= 1 - _pairs(labels) / all_pairs or 1.0
    labels_differ = differing > _DIFFERING_LABELS
    count = np.clip(_SAMPLED_VALUES / max(samples[0].rows.values_per_copy, 1), *_SAMPLED_ROWS)
    rng, share = np.random.default_rng(0), count / len(ids)
    picked = [np.flatnonzero(rng.random(len(sample)) < share) for sample in samples]
    parts = [one.rows.select(rows) for one, rows in zip(samples, picked, strict=True) if len(rows)]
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


def _in_training_group(data: Sample, test: Sample) -> np.ndarray | None:
    places = shared_groups(data, test)
    return None if places.max() < 0 or _numbered_apart(data, test, places) else places >= 0


def _numbered_apart(data: Sample, test: Sample, places: np.ndarray) -> bool:
    """Whether each set just counts its own groups, as two files number their sentences.

    Then a test group is no more like the training group of its number than like the next one, in its
    features or in its labels.
    """
    ours, theirs, shared = np.asarray(data.given_groups), np.asarray(test.given_groups), np.unique(places)
    shared = shared[shared >= 0]
    counting = all(
        side.dtype.kind in "iu" and side[0] in (0, 1) and np.all(side[1:] >= side[:-1])
        for side in (ours, theirs)
    )
    if not counting or len(shared) < _FEWEST_COMPARED:
        return False
    rng, width = np.random.default_rng(0), data.rows.n_features
    directions = np.eye(width) if width <= _PROJECTIONS else rng.normal(size=(_PROJECTIONS, width))
    label_vectors = rng.normal(size=(len(test.target.names), _PROJECTIONS))
    features, labels = [], []
    for sample, groups in ((data, np.unique(ours, return_inverse=True)[1]), (test, places)):
        inside = np.flatnonzero(np.isin(groups, shared))
        group = np.searchsorted(shared, groups[inside])
        mean = sparse.csr_array((1 / np.bincount(group)[group], (group, inside)), (len(shared), len(sample)))
        features.append(mean @ scores_of(sample.rows, directions, np.zeros(len(directions))))
        labels.append(mean @ (label_vectors[sample.values] if len(label_vectors) else sample.values[:, None]))
    return not (np.array_equal(*labels) or _resemble(*features) or _resemble(*labels))


def _resemble(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether row i of `first` is more like row i of `second` than like row i + 1."""
    spread = first.std(axis=0) * second.std(axis=0)
    products = (first - first.mean(axis=0)) * (second - np.roll(second, -1, axis=0))
    gains = products @ (1 / np.where(spread > 0, spread, np.inf))
    z = np.clip(_RESEMBLANCE * math.sqrt(len(gains)), *_Z_RANGE)
    return bool(gains.sum() > z * np.linalg.norm(gains))

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from linlens.evaluation.splits import hold_out, make_folds, units_per_stratum


def rng(seed=0):
    return np.random.default_rng(seed)


@pytest.mark.parametrize("share", [0.1, 0.2, 0.35])
def test_each_class_is_held_out_in_proportion(share):
    strata = rng().permutation(np.repeat([0, 1, 2, 3], [700, 203, 61, 20]))
    train, test = hold_out(strata, None, share, rng())
    assert np.array_equal(np.sort(np.concatenate([train, test])), np.arange(len(strata)))
    assert np.abs(np.bincount(strata[test]) - share * np.bincount(strata)).max() <= 1


def test_folds_partition_the_rows_evenly_within_each_class():
    strata = rng().integers(0, 7, 503)
    folds = make_folds(strata, None, 5, rng())
    assert np.array_equal(np.sort(np.concatenate([held for _, held in folds])), np.arange(503))
    assert np.ptp([np.bincount(strata[held]) for _, held in folds], axis=0).max() == 1


@pytest.mark.parametrize("n_groups", [60, 8000])
@pytest.mark.parametrize("pure", [True, False])
def test_grouped_folds_are_stratified(n_groups, pure):
    groups = np.repeat(np.arange(n_groups), rng().integers(4, 12, n_groups))
    strata = rng(1).choice(3, len(groups), p=[0.5, 0.3, 0.2])
    strata = strata[groups] if pure else strata
    for _, held in make_folds(strata, groups, 5, rng()):
        assert np.bincount(strata[held]) / np.bincount(strata) == pytest.approx(0.2, abs=0.09)


@given(st.integers(0, 10_000), st.integers(2, 60), st.integers(2, 8), st.booleans())
def test_groups_stay_whole_and_training_keeps_every_class(seed, n, n_classes, grouped):
    draw = rng(seed)
    strata = draw.integers(0, n_classes, n)
    groups = draw.integers(0, n // 3 + 2, n) * 3 if grouped else None
    for train, held in [*make_folds(strata, groups, 5, draw), hold_out(strata, groups, 0.3, draw)]:
        assert np.array_equal(np.sort(np.concatenate([train, held])), np.arange(n))
        assert set(strata[train]) == set(strata)
        assert not grouped or not set(groups[train]) & set(groups[held])


@pytest.mark.parametrize("groups", [None, np.repeat(np.arange(40), np.arange(40) % 7 + 2)])
def test_the_seed_alone_decides_the_split(groups):
    strata = np.arange(195) % 2
    first, again, other = (hold_out(strata, groups, 0.2, rng(seed))[1] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_units_are_groups_where_there_are_any():
    strata = np.array([0, 0, 0, 1, 1])
    assert units_per_stratum(strata, None).tolist() == [3, 2]
    assert units_per_stratum(strata, np.array([0, 0, 1, 1, 1])).tolist() == [2, 1]

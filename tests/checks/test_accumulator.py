"""Batches and merges give the one-shot result."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from support.inspecting import assert_same, faults, gaussian

from linlens import Accumulator, InputError, inspect


def faulty():
    X = gaussian(3000, 40) + 0.5
    y = np.repeat(["c", "a", "b"], 1000)
    X[:, 3] *= 100
    X[5, 1], X[700], X[2500], X[2900] = np.nan, 0, X[10], X[2900] * 1e4
    return X, y


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("cuts", [[1, 2, 5, 6, 1500], list(range(100, 3000, 100))])
def test_batches_agree_with_one_shot(cuts, storage):
    X, y = faulty()
    accumulator = Accumulator(seed=3)
    for batch, labels in zip(np.split(X, cuts), np.split(y, cuts), strict=True):
        accumulator.update(storage(batch), labels)
    result = accumulator.result()
    assert faults(result) == ["non_finite", "zero_rows", "outlier_rows", "scale_imbalance"]
    assert_same(result.to_dict(), inspect(storage(X), y, seed=3).to_dict())


def test_merged_workers_agree_with_one_shot():
    X, y = faulty()
    first, second, third = (Accumulator().update(X[i : i + 1000], y[i : i + 1000]) for i in (0, 1000, 2000))
    first.result()
    second.merge(pickle.loads(pickle.dumps(third))).merge(Accumulator())
    merged = Accumulator().merge(first).merge(second)
    assert_same(merged.result().to_dict(), inspect(X, y).to_dict())
    assert (merged.rows, first.rows, third.rows) == (3000, 1000, 1000)


def test_token_batches_agree_with_one_shot():
    X, mask = gaussian(24, 15, 32), np.arange(15) < np.arange(24)[:, None] % 10 + 6
    X[:, 0, 4] = 900
    accumulator = Accumulator(axes="batch token feature")
    for start in (0, 8, 16):
        accumulator.update(X[start : start + 8], mask=mask[start : start + 8])
    assert_same(accumulator.result().to_dict(), inspect(X, mask=mask, axes="batch token feature").to_dict())


def test_batches_may_differ_in_length():
    accumulator = Accumulator(axes="batch token feature")
    for tokens in (10, 14):
        X = gaussian(4, tokens, 32, seed=tokens)
        X[:, 0] *= 100
        accumulator.update(X)
    result = accumulator.result()
    assert result.description == "96 vectors (8 batch x varying token) of 32 coordinates"
    assert result.finding("outlier_rows").rows == (0, 10, 20, 30, 40, 54, 68, 82)


def test_normalising_each_batch_along_the_batch_is_found():
    accumulator = Accumulator()
    for batch in gaussian(5, 16, 32):
        accumulator.update(batch / np.linalg.norm(batch, axis=0))
    assert faults(accumulator.result()) == ["wrong_axis_normalization"]


def test_a_buffer_may_be_reused():
    X, buffer, accumulator = gaussian(200, 8), np.empty((50, 8)), Accumulator()
    for batch in np.split(X, 4):
        buffer[:] = batch
        accumulator.update(buffer)
    assert_same(accumulator.result().to_dict(), inspect(X).to_dict())


def test_production_against_training():
    training, production = gaussian(500, 40), 3 * gaussian(300, 40, seed=1)
    production[0] = training[7]
    reference = Accumulator().update(training)
    expected = inspect(production, against=training).to_dict()
    assert_same(inspect(production, against=reference).to_dict(), expected)
    assert_same(Accumulator().update(production).result(against=reference).to_dict(), expected)


def test_a_refused_batch_changes_nothing():
    accumulator = Accumulator().update(gaussian(30, 8))
    before = accumulator.result().to_dict()
    for batch, message in (
        ((gaussian(5, 9),), "expected 8"),
        ((gaussian(5, 2, 8),), "same axes"),
        ((gaussian(5, 8), np.arange(5)), "every batch or with none"),
    ):
        with pytest.raises(InputError, match=message):
            accumulator.update(*batch)
    with pytest.raises(InputError, match="seed"):
        accumulator.merge(Accumulator(seed=1))
    with pytest.raises(InputError, match="no rows"):
        Accumulator().result()
    assert accumulator.result().to_dict() == before


def test_data_frames_keep_their_column_names():
    frame = pytest.importorskip("pandas").DataFrame(gaussian(60, 3) * [1, 1, 500], columns=["a", "b", "c"])
    accumulator = Accumulator().update(frame[:30]).update(frame[30:])
    assert "'c'" in accumulator.result().finding("scale_imbalance").message
    with pytest.raises(InputError, match="columns differ"):
        accumulator.update(frame[["b", "a", "c"]])

"""What one vector is: axes, masks, labels for tokens, and padding."""

import numpy as np
import pytest
from support.inspecting import assert_same, faults, gaussian

from linlens import InputError, inspect
from linlens.rows.storage.shards import open_shards

LENGTHS = np.array([20, 5, 9, 14, 7, 20, 11, 6])
MASK = np.arange(20) < LENGTHS[:, None]


def test_the_report_opens_with_what_one_vector_is():
    X = gaussian(8, 128, 12)
    named = inspect(X, axes=("batch", "token", "feature"))
    assert str(named).startswith("1,024 vectors (8 batch x 128 token) of 12 coordinates\n")
    assert (named.rows, named.features, named.findings) == (1024, 12, ())
    assert "the last axis is taken for the coordinates" in inspect(X).description
    assert inspect(X[0]).description == "128 vectors of 12 coordinates"


def test_the_coordinates_may_be_on_any_axis():
    X = gaussian(6, 16, 5, 4)
    X[:, 3, 2, 1] = 1e3
    inspection = inspect(X, axes="batch channel height width")
    assert inspection.description == "120 vectors (6 batch x 5 height x 4 width) of 16 coordinates"
    (finding,) = inspection.findings
    assert (finding.evidence["position"], finding.features, finding.rows[:2]) == ([2, 1], (3,), (9, 29))
    assert inspect(gaussian(7, 50), axes="feature sample").features == 7


def test_what_lies_under_the_mask_has_no_effect():
    X = np.where(MASK[..., None], gaussian(8, 20, 16), np.nan)
    y = np.where(MASK, np.arange(20) % 2, np.nan)
    X[2, 3] = 0
    masked = inspect(X, y, mask=MASK, axes="batch token feature")
    assert masked.description == "92 vectors (8 batch x 20 token, less 68 masked) of 16 coordinates"
    assert_same(masked.to_dict()["statistics"], inspect(X[MASK], y[MASK]).to_dict()["statistics"])
    assert [(finding.code, finding.rows) for finding in masked.findings] == [("zero_rows", (2 * 20 + 3,))]


def test_tokens_inherit_their_items_label():
    inspection = inspect(gaussian(8, 20, 4), np.arange(8) % 2, mask=MASK)
    assert inspection.statistics.classes.sizes == (LENGTHS[::2].sum(), LENGTHS[1::2].sum())
    assert "conflicting_labels" in inspection.skipped


@pytest.mark.parametrize("side", ["end", "start"])
@pytest.mark.parametrize("filler", [0, gaussian(32, seed=5)], ids=["zeros", "one vector"])
def test_repeated_padding_is_one_finding(filler, side):
    mask = MASK if side == "end" else MASK[:, ::-1]
    X = np.where(mask[..., None], gaussian(8, 20, 32), filler)
    (finding,) = inspect(X).findings
    assert (finding.code, finding.evidence["side"]) == ("unmasked_padding", side)
    assert finding.rows == tuple(np.flatnonzero(~mask))
    assert "duplicate_rows" in finding.explains
    assert inspect(X, mask=mask).findings == ()


@pytest.mark.parametrize("side", ["end", "start"])
def test_padding_that_only_moves_a_little(side):
    mask = MASK if side == "end" else MASK[:, ::-1]
    X = np.where(mask[..., None], gaussian(8, 20, 32), gaussian(8, 1, 32, seed=1) + 0.2 * gaussian(8, 20, 32))
    assert inspect(X).finding("unmasked_padding").rows == tuple(np.flatnonzero(~mask))


def test_tokens_may_come_before_the_batch():
    X = (gaussian(8, 20, 32) * MASK[..., None]).transpose(1, 0, 2)
    assert inspect(X, axes="token batch feature").findings[0].rows == tuple(np.flatnonzero(~MASK.T))
    assert inspect(X, axes="token batch feature", mask=MASK.T).findings == ()


@pytest.mark.parametrize("seed", range(5))
def test_sequences_without_padding_raise_no_alarm(seed):
    rng = np.random.default_rng(seed)
    letters = np.eye(4)[rng.integers(4, size=(16, 30))]
    walk = rng.standard_normal((16, 30, 8)).cumsum(axis=1)
    for X in (letters, walk, rng.standard_normal((2, 12, 3)), rng.standard_normal((40, 2, 1))):
        assert "unmasked_padding" not in faults(inspect(X))


@pytest.mark.parametrize("axes", ["batch token feature", "batch feature token"])
def test_files_of_tokens_give_the_same_answer(tmp_path, axes):
    X = gaussian(8, 20, 20).astype(np.float16)
    for name, part in (("all", X), ("part0", X[:3]), ("part1", X[3:])):
        np.save(tmp_path / f"{name}.npy", part)
    expected = inspect(X, axes=axes, mask=MASK).to_dict()
    for stored in (np.load(tmp_path / "all.npy", mmap_mode="r"), open_shards(sorted(tmp_path.glob("part*")))):
        assert_same(inspect(stored, axes=axes, mask=MASK).to_dict(), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"axes": "batch feature"}, "expected 3 different names"),
        ({"axes": ("a", "a", "b")}, "expected 3 different names"),
        ({"axes": 2}, "expected 3 different names"),
        ({"mask": MASK.T}, r"expected \(8, 20\)"),
        ({"mask": MASK * -1e9}, "additive"),
        ({"mask": MASK * 0}, "keeps no vector"),
        ({"y": np.arange(20)}, "one for each batch item"),
        ({"y": [0, 1, 0, 1, None, 1, 0, 1]}, "missing labels"),
        ({"y": np.full(8, np.nan)}, "missing labels"),
        ({"feature_names": ["a"]}, "expected 4"),
        ({"seed": 0.5}, "whole number"),
        ({"against_mask": MASK}, "without against"),
        ({"model": "svm"}, "no weights"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        inspect(gaussian(8, 20, 4), **options)


@pytest.mark.parametrize(
    "X",
    [
        None,
        3.0,
        "a.npy",
        np.ones(5),
        np.ones((0, 3)),
        np.ones((2, 0, 3)),
        [[1, 2], [3]],
        np.ones((2, 2, 2), complex),
    ],
)
def test_what_is_not_vectors_is_refused(X):
    with pytest.raises(InputError):
        inspect(X)

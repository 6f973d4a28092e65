"""Two sets of rows: which they share, and whether they were made alike."""

import numpy as np
import pytest
from scipy import sparse
from support.inspecting import faults, gaussian

from linlens import inspect
from linlens.checks.duplicates import duplicate_groups
from linlens.rows import as_rows

TRAIN, TEST = gaussian(1000, 64) + 0.5, gaussian(400, 64, seed=1) + 0.5


def unit(X):
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def test_two_draws_pass():
    assert {"overlap", "drift", "dimension_mismatch"} <= set(inspect(TRAIN, against=TEST).passed)


def test_overlap_names_both_sides_and_survives_rounding():
    test = TEST.copy()
    test[[3, 9]] = TRAIN[[500, 20]]
    (finding,) = inspect(TRAIN, against=test.astype(np.float32)).findings
    assert (finding.code, finding.rows, finding.evidence["against_rows"]) == ("overlap", (20, 500), [3, 9])


@pytest.mark.parametrize("rows", [1, 400])
def test_a_forgotten_normalisation(rows):
    (finding,) = inspect(TEST[:rows], against=unit(TRAIN)).findings
    assert (finding.code, finding.evidence["kind"]) == ("drift", "norm")
    assert finding.evidence["norm_ratio"] == pytest.approx(np.median(np.linalg.norm(TEST[:rows], axis=1)))
    assert faults(inspect(unit(TEST[:rows]), against=unit(TRAIN))) == []


def test_normalising_is_measured_to_mend_it():
    shift, scale = inspect(TEST, against=unit(TRAIN)).finding("drift").remedies
    assert shift.before > 0.5 > 0.05 > shift.after
    assert (scale.before, scale.after) == pytest.approx((9, 1), rel=0.05)


def with_column(values):
    return np.column_stack([TEST[:, :5], values, TEST[:, 6:]])


@pytest.mark.parametrize(
    ("X", "kind", "features"),
    [
        (TEST - 0.5, "mean", ()),
        (3 * (TEST - 0.5) + 0.5, "scale", ()),
        (with_column(TEST[:, 5] + 3), "mean", (5,)),
        (with_column(TEST[:, 5] * 10), "scale", (5,)),
        (with_column(np.full(400, 0.5)), "scale", (5,)),
    ],
)
def test_drift_says_what_moved(X, kind, features):
    (finding,) = inspect(X, against=TRAIN).at_least("warning")
    assert (finding.code, finding.evidence["kind"], finding.features) == ("drift", kind, features)


def test_many_changed_coordinates_are_still_drift():
    scales = np.where(np.arange(64) < 16, 10, 1)
    finding = inspect((TEST - 0.5) * scales, against=TRAIN - 0.5).finding("drift")
    assert sorted(finding.features) == list(range(16))


def test_heavy_tails_and_rare_features_are_not_drift():
    rng = np.random.default_rng(0)
    for draw in (lambda n: rng.lognormal(0, 2, (n, 30)), lambda n: rng.random((n, 500)) < 0.02):
        for rows in (25, 100, 1000):
            assert "drift" in inspect(draw(2000), against=draw(rows)).passed


def test_another_width_or_other_columns_are_a_finding():
    inspection = inspect(TRAIN, against=TEST[:, :10])
    assert faults(inspection) == ["dimension_mismatch"]
    assert {"overlap", "drift"} <= inspection.skipped.keys()
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(TRAIN[:, :3], columns=["a", "b", "c"])
    assert inspect(frame, against=frame[["a", "c", "b"]]).finding("dimension_mismatch").features == (1, 2)


def test_the_second_set_must_be_finite_too():
    test = TEST.copy()
    test[5, 2] = np.nan
    (finding,) = inspect(TRAIN, against=test).findings
    assert (finding.code, finding.rows, finding.evidence["against_rows"]) == ("non_finite", (), [5])


def test_groups_are_those_of_equal_rows():
    X = np.random.default_rng(0).choice([-1.0, 0.0, -0.0, 1.0, 1.5], (6000, 6))
    groups = np.concatenate(
        duplicate_groups(as_rows(X[:4000].astype("f2")), as_rows(sparse.csr_array(X[4000:])))
    )
    truth = np.unique(X + 0.0, axis=0, return_inverse=True)[1].ravel()
    assert len(set(zip(groups, truth, strict=True))) == len(set(groups)) == len(set(truth))


@pytest.mark.parametrize("kind", ["signs", "offset", "one wide column"])
def test_different_rows_are_never_merged(kind):
    X = gaussian(30_000, 64)
    X = {"signs": np.sign(X), "offset": X + 1e7, "one wide column": X * np.r_[1e9, np.ones(63)]}[kind]
    assert len(np.unique(duplicate_groups(as_rows(X))[0])) == len(X)


def test_repeats_are_ordinary_only_among_few_possible_rows():
    X = gaussian(400, 2)
    assert faults(inspect(X[:201], against=X[200:])) == ["overlap"]
    for coarse in (X.round(1), gaussian(400, 8) > 0):
        inspection = inspect(coarse[:200], np.arange(200) % 2, against=coarse[200:])
        assert (faults(inspection), inspection.finding("overlap").severity) == ([], "info")


def test_a_wider_second_set_may_have_nan_beyond_our_names():
    wider = gaussian(50, 4)
    wider[2, 3] = np.nan
    inspection = inspect(gaussian(50, 2), against=wider, feature_names=["a", "b"])
    assert faults(inspection) == ["non_finite", "dimension_mismatch"]
    assert inspection.feature_names == {0: "a", 1: "b"}

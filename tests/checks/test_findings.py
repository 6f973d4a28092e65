"""Each fault gets its own finding, with the right rows and features, and nothing else gets one."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets
from sklearn.preprocessing import scale
from support.inspecting import faults, gaussian

from linlens import InputError, assert_healthy, inspect
from linlens.checks.findings.outcomes import CODES


def test_normalising_along_axis_1_is_named():
    X = np.arange(1.0, 25).reshape(2, 4, 3)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    inspection = inspect(X)
    assert faults(inspection) == ["wrong_axis_normalization"]
    assert inspection.findings[0].evidence["axis"] == 1
    assert "axis 1" in inspection.findings[0].message
    norms = inspection.statistics.norms
    assert (norms.minimum, norms.maximum) == pytest.approx((0.2409, 1.3043), abs=5e-5)


def test_the_wrong_axis_case(cases):
    (finding,) = inspect(np.load(cases / "wrong_axis.npy")).at_least("warning")
    assert (finding.code, finding.evidence["axis"]) == ("wrong_axis_normalization", 1)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    ("shape", "axis"), [((50, 20), 0), ((6, 9, 20), 0), ((6, 9, 20), 1), ((3, 4, 5, 20), 2)]
)
def test_any_leading_axis_is_named_and_the_right_one_passes(shape, axis, dtype):
    X = gaussian(*shape)
    wrong, right = ((X / np.linalg.norm(X, axis=a, keepdims=True)).astype(dtype) for a in (axis, -1))
    assert inspect(wrong).finding("wrong_axis_normalization").evidence["axis"] == axis
    assert faults(inspect(right)) == []


def test_a_coordinate_in_other_units():
    X = gaussian(4000, 100)
    X[:, 99] *= 1000
    inspection = inspect(X)
    (finding,) = inspection.findings
    assert (finding.code, finding.severity, finding.features) == ("scale_imbalance", "warning", (99,))
    assert inspection.statistics.scales.widest == 99
    assert inspection.statistics.scales.ratio == pytest.approx(1000, rel=0.05)
    assert round(inspection.statistics.cosines.maximum, 4) == 1
    top = np.linalg.eigvalsh(np.corrcoef(X.T))[-1] / 100
    assert finding.remedies[1].after == pytest.approx(top)
    assert inspect(scale(X)).findings == ()


def test_a_narrow_coordinate_is_a_fault_when_it_holds_the_signal():
    X = gaussian(4000, 100)
    y = 2 * X[:, 7] - 1.5 * X[:, 42] + 0.8 * X[:, 81] > 0
    for column, severity in ((7, "warning"), (8, "info")):
        (finding,) = inspect(X / np.where(np.arange(100) == column, 1000, 1), y).findings
        assert (finding.code, finding.severity, finding.features) == ("scale_imbalance", severity, (column,))


def test_a_collapse_of_norm_is_not_one_of_direction():
    inspection = inspect(1e-8 * gaussian(200, 64))
    assert [finding.code for finding in inspection.findings] == ["norm_collapse"]
    assert inspection.statistics.norms.median == pytest.approx(8e-8, rel=0.05)
    assert abs(inspection.statistics.cosines.mean) < 0.01
    assert inspect(gaussian(200, 64)).findings == ()


@pytest.mark.parametrize(
    "noise",
    [
        1e-3 * gaussian(200, 64),
        1e-7 * gaussian(200, 64),
        0.01 * gaussian(200, 1) * gaussian(64, seed=1),
        0 * gaussian(200, 1),
    ],
    ids=["noise", "rounding", "lengths", "identical"],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_collapse_of_direction(noise, dtype):
    assert faults(inspect((gaussian(64, seed=1) + noise).astype(dtype))) == ["direction_collapse"]


def test_the_fix_is_measured():
    X = gaussian(200, 64) + 20
    (remedy,) = inspect(X).finding("direction_collapse").remedies
    mended = inspect(X - X.mean(axis=0)).statistics.cosines.mean
    assert (remedy.before, remedy.after) == pytest.approx((400 / 401, mended), abs=1e-4)
    assert str(remedy).startswith("centre: mean cosine 0.99")


def test_rounding_is_not_a_feature(cases):
    inspection = inspect(np.load(cases / "one_ulp_f32.npy"))
    assert faults(inspection) == ["constant_features"]
    assert inspection.finding("constant_features").features == (0,)
    assert inspect(np.load(cases / "offset_line_f32.npy")).finding("constant_features").features == (1,)


def test_half_precision_does_not_overflow(cases):
    inspection = inspect(np.load(cases / "norms_f16.npy"))
    norms = inspection.statistics.norms
    assert (norms.minimum, norms.median, norms.maximum) == (0, 500, 80_000)
    assert faults(inspection) == ["zero_rows"]
    assert inspection.finding("zero_rows").rows == (1,)


def test_non_finite_rows_are_named_and_left_out():
    X = gaussian(100, 10)
    X[3, 2], X[50, 2], X[50, 7] = np.nan, np.inf, -np.inf
    inspection = inspect(X)
    (finding,) = inspection.findings
    assert (finding.severity, finding.rows, finding.features) == ("error", (3, 50), (2, 7))
    assert (inspection.statistics.nan_values, inspection.statistics.infinite_values) == (1, 2)
    assert inspection.statistics.scales.deviations == pytest.approx(np.delete(X, [3, 50], 0).std(axis=0))


def test_one_odd_row_is_not_blamed_on_the_space():
    X = gaussian(400, 64)
    X[17, 5] = 1e4
    (finding,) = inspect(X).findings
    assert (finding.code, finding.rows, finding.features) == ("outlier_rows", (17,), (5,))
    assert "scale_imbalance" in finding.explains
    assert finding.remedies[0].before > 0.99
    assert finding.remedies[0].after == pytest.approx(
        inspect(np.delete(X, 17, 0)).statistics.spectrum.top_share
    )


@pytest.mark.parametrize("tokens", [3, 40])
def test_massive_activations_name_their_position(tokens):
    X = gaussian(16, tokens, 64)
    X[:, 0, 9] = 3000
    (finding,) = inspect(X, axes="batch token feature").findings
    assert (finding.code, finding.evidence["position"], finding.features) == ("outlier_rows", 0, (9,))
    assert finding.rows == tuple(range(0, 16 * tokens, tokens))
    assert finding.remedies[0].action == "drop that position"


def test_two_causes_give_two_findings():
    X = gaussian(400, 64)
    X[:, 3] *= 100
    X[17] *= 1e4
    assert faults(inspect(X)) == ["outlier_rows", "scale_imbalance"]


def test_a_heavy_tailed_column_is_one_cause():
    X = gaussian(3000, 20)
    X[:, 4] = 100 * gaussian(3000, seed=1) * np.exp(gaussian(3000, seed=2))
    assert faults(inspect(X)) == ["scale_imbalance"]


def test_rogue_coordinates_are_named():
    X = gaussian(300, 128)
    X[:, [5, 77]] += [100, -60]
    (finding,) = inspect(X).findings
    assert (finding.code, finding.features, finding.explains) == (
        "rogue_features",
        (5, 77),
        ("direction_collapse",),
    )
    assert all(remedy.before > 0.98 and abs(remedy.after) < 0.01 for remedy in finding.remedies)


@pytest.mark.parametrize("rank", [1, 2, 8])
def test_a_low_rank_is_counted(rank):
    (finding,) = inspect(gaussian(300, rank) @ gaussian(rank, 64, seed=1)).at_least("warning")
    assert (finding.code, finding.evidence["rank"]) == ("rank_collapse", rank)


def test_well_separated_classes_are_no_fault():
    y = np.arange(400) % 2
    assert faults(inspect(gaussian(400, 32) + 6 * y[:, None] - 3, y)) == []
    clouds = 0.7 * gaussian(400, 2) + np.outer(2 * y - 1, [2, 1.5])
    assert inspect(clouds, y).findings == ()


def test_vanished_rows_are_named():
    X = gaussian(200, 32)
    X[[4, 8]] *= 1e-9
    (finding,) = inspect(X).findings
    assert (finding.code, finding.rows) == ("norm_collapse", (4, 8))


def test_duplicates_and_conflicts_are_told_apart():
    X, y = gaussian(200, 10), np.arange(200) % 2
    X[[10, 12, 14]], X[21] = X[0], X[2]
    inspection = inspect(X, y)
    assert inspection.finding("duplicate_rows").rows == (0, 2, 10, 12, 14, 21)
    assert inspection.finding("duplicate_rows").evidence["copies"] == 4
    assert inspection.finding("conflicting_labels").rows == (2, 21)
    assert inspection.statistics.distinct_rows == 196


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", ["copy", "row order", "code"])
def test_a_leaking_column_is_named(kind, storage):
    X, y = gaussian(3000, 20), np.repeat([0, 1, 2], 1000)
    X[:, 6] = {"copy": y, "row order": np.arange(3000) / 1000, "code": (y + 3 * (np.arange(3000) % 4)) / 4}[
        kind
    ]
    inspection = inspect(storage(X), y)
    assert faults(inspection) == ["label_leak"]
    assert inspection.finding("label_leak").features == (6,)


def test_a_leak_of_a_rare_class_is_found():
    X, y = gaussian(20_000, 10), np.arange(20_000) % 1000 == 0
    X[:, 2] = y
    assert inspect(X, y).finding("label_leak").features == (2,)


def test_free_separability_follows_covers_count():
    y = np.arange(200) % 2
    assert faults(inspect(gaussian(4, 1000), y[:4])) == ["free_separability"]
    # Of the 16 labellings of 4 points in a plane, 14 are separable.
    assert inspect(gaussian(4, 2), y[:4]).finding("free_separability").evidence["chance"] == pytest.approx(
        14 / 16
    )
    assert "free_separability" in inspect(gaussian(200, 50), y).passed


@pytest.mark.parametrize("name", ["iris", "digits", "diabetes"])
def test_ordinary_tables_get_no_warning(name):
    assert faults(inspect(*getattr(datasets, f"load_{name}")(return_X_y=True))) == []


def test_an_unscaled_table_has_one_fault_which_scaling_mends():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    assert faults(inspect(X, y)) == ["scale_imbalance"]
    assert faults(inspect(scale(X), y)) == []


@pytest.mark.parametrize("width", [1, 2, 3, 8, 16, 100])
@pytest.mark.parametrize("rows", [1, 2, 3, 5, 12, 40, 2000])
def test_standard_normal_data_gets_no_warning(rows, width):
    for seed in range(3):
        assert faults(inspect(gaussian(rows, width, seed=seed), against=gaussian(rows, width, seed=99))) == []


def test_every_check_is_accounted_for_once():
    X = gaussian(50, 128)
    X[:, 0] += 500
    inspection = inspect(X)
    shown = [code for finding in inspection.findings for code in (finding.code, *finding.explains)]
    assert sorted([*shown, *inspection.passed, *inspection.skipped]) == sorted(CODES)
    assert inspection.skipped["label_leak"] == "no labels were given"
    assert all("threshold" in finding.evidence and finding.fix for finding in inspection.findings)
    assert inspect(np.full((5, 3), np.nan)).passed == ()


def test_a_numeric_target_is_not_taken_for_classes():
    inspection = inspect(gaussian(100, 4), gaussian(100))
    assert inspection.statistics.classes is None
    assert "quantity" in inspection.skipped["conflicting_labels"]


def test_assert_healthy_is_a_gate():
    tiny = 1e-8 * gaussian(100, 8)
    assert assert_healthy(gaussian(100, 8)).rows == 100
    for given in (tiny, inspect(tiny)):
        with pytest.raises(AssertionError, match="warning norm_collapse"):
            assert_healthy(given)
    assert_healthy(tiny, fail_on="error")
    assert_healthy(tiny, ignore="norm_collapse")
    with pytest.raises(InputError, match="no finding called 'norm'"):
        assert_healthy(tiny, ignore=["norm"])
    with pytest.raises(InputError, match="fail_on"):
        assert_healthy(tiny, fail_on="warn")

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import linear_model
from sklearn.datasets import load_diabetes
from sklearn.model_selection import cross_val_score
from support.probes import QUICK, planted

from linlens import ConvergenceWarning, InputError, probe


def codes(result):
    return {finding.code: finding for finding in result.findings}


@pytest.fixture(scope="module")
def split():
    X, y = planted(1200, 12, n_classes=3)
    y = np.array(["ant", "bee", "cat"])[y]
    return X, y, probe(X, y, texts=[f"row {row}" for row in range(1200)])


def test_the_default_probe_is_certified_scored_and_controlled(split):
    _, y, result = split
    held = result.predictions.rows
    assert (result.protocol.evaluation, len(held), result.certificate.status) == ("split", 240, "certified")
    assert result.test.accuracy == np.mean(result.predictions.predicted == y[held]) > 0.8
    assert result.test.interval[0] < result.test.accuracy < result.test.interval[1]
    assert list(result.controls) == ["majority", "shuffled_labels", "mean_difference"]
    assert result.verdict.code == "accessible"
    assert "does not show that the model uses" in result.verdict.limits
    assert result.path.Cs[result.path.best] == result.C
    assert result.passes > 1


def test_json_is_strict_and_has_the_promised_keys(split):
    found = json.loads(json.dumps(split[2].to_dict(), allow_nan=False))
    assert {"schema", "rows", "features", "C", "certificate", "findings", "test", "controls"} <= set(found)
    assert len(found["test"]["interval"]) == 2
    assert found["controls"]["majority"]["accuracy"] < 0.45


def test_listed_rows_are_numbered_as_in_the_data(split):
    _, y, result = split
    predicted = dict(zip(result.predictions.rows, result.predictions.predicted, strict=True))
    assert result.notable_rows[0].distance < 0
    for row in (*result.notable_rows, *result.margins.worst, *result.margins.per_class[1].nearest):
        assert (row.label, row.prediction) == (y[row.row], predicted[row.row])
    assert all(row.text == f"row {row.row}" for row in result.notable_rows)


@pytest.mark.parametrize("options", [{}, {"degree": [1, 2]}, {"loss": "squared", "scale": "standard"}])
def test_changing_the_held_out_rows_does_not_move_the_fit_that_they_score(options):
    X, y = planted(200, 4)
    first = probe(X, y, test_size=0.25, **QUICK, **options)
    changed = X.copy()
    changed[first.predictions.rows] = 1000 * np.random.default_rng(1).normal(size=(50, 4)) * [1, 1, 1, 1e3]
    train = np.setdiff1d(np.arange(200), first.predictions.rows)
    for second in (
        probe(changed, y, test_size=0.25, **QUICK, **options),
        probe(X[train], y[train], test=(changed[:30], 1 - y[:30]), **QUICK, **options),
    ):
        assert second.test.score < first.test.score
        assert second.candidates == first.candidates
        assert (second.C, second.train_score) == (first.C, first.train_score)
    assert np.array_equal(second.model.predict(X[first.predictions.rows]), first.predictions.predicted)


def test_the_same_seed_gives_the_same_result():
    X, y = planted(150, 5)
    first, again, other = (
        probe(X, y, seed=seed, test_size=0.3, permutations=9).to_dict() for seed in (3, 3, 4)
    )
    assert first == again
    assert first["test"] != other["test"]


def test_small_data_is_scored_by_nested_cross_validation():
    X, y = planted(120, 5)
    result = probe(X, y, **QUICK)
    assert (result.protocol.evaluation, result.protocol.train_rows, len(result.repeats)) == ("nested", 120, 5)
    assert sorted(result.predictions.rows) == list(range(120))
    assert result.test.accuracy == pytest.approx(np.mean(result.repeats))


@pytest.mark.parametrize("options", [{}, {"loss": "hinge", "C": 1}, {"loss": "squared"}, {"test_size": 0.4}])
def test_noise_with_more_features_than_rows_gives_no_evidence(options):
    rng = np.random.default_rng(0)
    result = probe(rng.normal(size=(60, 300)), rng.permutation(60) % 2, **QUICK, **options)
    assert result.verdict.code == "no_evidence"
    assert "no evidence" in result.verdict.headline


def test_nested_intervals_cover_chance_on_noise():
    rng, covered = np.random.default_rng(0), []
    for _ in range(60):
        result = probe(rng.normal(size=(60, 10)), np.arange(60) % 2, C=1, scale="none", **QUICK)
        covered.append(result.test.interval[0] <= 0.5 <= result.test.interval[1])
    assert np.mean(covered) >= 0.92


def test_a_few_groups_with_one_label_each_are_no_evidence_however_many_rows_they_have():
    groups = np.repeat(np.arange(8), 50)
    X = groups[:, None] % 2 + 0.4 * np.random.default_rng(0).normal(size=(400, 1))
    result = probe(X, groups % 2, groups=groups, C=1, **QUICK)
    assert result.test.accuracy > 0.85
    assert result.verdict.code == "no_evidence"
    assert "so few independent rows" in result.verdict.evidence
    assert "few_groups" in codes(result)


def test_where_accuracy_is_flat_in_c_the_probabilities_stay_calibrated():
    for seed in range(3):
        result = probe(*planted(3000, 10, n_classes=3, seed=seed), **QUICK)
        assert result.test.calibration_error < 0.08


def test_a_rare_label_that_is_ranked_but_never_predicted_is_weak():
    rng = np.random.default_rng(0)
    y = rng.random(4000) < 0.06
    result = probe(rng.normal(size=(4000, 3)) + 0.5 * y[:, None], y, C=1, **QUICK)
    assert result.verdict.code == "weak"


def test_rare_classes_do_not_hide_a_clear_result():
    rng = np.random.default_rng(0)
    y = np.r_[np.arange(1000) % 2, np.repeat(np.arange(2, 8), 5)]
    result = probe(rng.normal(size=(1030, 3)) + (y == 1)[:, None], y, C=1, **QUICK)
    assert result.test.intervals["auroc"][0] < 0.5
    assert result.verdict.code == "accessible"


def test_groups_keep_a_memorised_label_from_looking_accessible():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(60), 5)
    X = rng.normal(size=(60, 80))[groups] + 0.1 * rng.normal(size=(300, 80))
    leaky, sound = (probe(X, groups % 2, groups=one, C=1, test_size=0.3, **QUICK) for one in (None, groups))
    assert leaky.test.accuracy > 0.95
    assert (sound.verdict.code, sound.test.groups) == ("no_evidence", 18)


@pytest.mark.parametrize("inspect", [True, False])
def test_duplicates_across_the_split_are_reported_with_the_score_without_them(inspect):
    X, y = planted(200, 40, strength=0.5)
    test = np.r_[100:200, 0:30]
    result = probe(X[:100], y[:100], test=(X[test], y[test]), C=10, inspect=inspect, controls=False)
    (finding,) = (found for found in result.findings if found.code == "overlap")
    assert finding.rows == tuple(range(100, 130))
    assert result.overlap.score == result.model.score(X[100:], y[100:]) < result.test.accuracy


def test_the_inspectors_findings_are_carried_and_a_bad_unit_is_mended():
    X, y = planted(400, 8)
    X[:, :2] /= 1000
    X[:, 7] *= 1000
    result = probe(X, y, test_size=0.25, C=[0.1, 1], controls=False)
    assert 7 in codes(result)["scale_imbalance"].features
    assert [(one.scale, one.chosen) for one in result.candidates] == [("none", False), ("standard", True)]
    assert result.model.scale == result.protocol.scale == "standard"


def test_the_degree_is_chosen_on_validation_rows_and_overfitting_shows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    xor = probe(X, X[:, 0] * X[:, 1] > 0, degree=[1, 2, 3], test_size=0.2, **QUICK)
    assert (xor.protocol.degree, xor.influence.top[0].name) == (2, "x0*x1")
    assert "degree-2 expansion" in xor.verdict.headline
    y = X[:, 0] + rng.normal(size=300) > 0
    linear = probe(X[:80], y[:80], test=(X[80:], y[80:]), degree=[1, 2, 3, 4], C=100, **QUICK)
    lowest, *_, highest = linear.candidates
    assert lowest.chosen
    assert highest.train > lowest.train
    assert highest.validation < lowest.validation


@pytest.mark.parametrize("loss", ["hinge", "squared-hinge"])
def test_an_svm_probe_has_no_probabilities_and_its_support_is_in_the_users_rows(loss):
    X, y = planted(200, 5)
    result = probe(X, y, loss=loss, test_size=0.2, inspect=False)
    assert result.test.accuracy > 0.75
    assert result.test.log_loss is result.test.calibration_error is None
    model = result.model
    assert model.dual_coef_ @ X[model.support_] == pytest.approx(model.coef_, abs=1e-2)


def test_a_numeric_target_gets_a_ridge_probe():
    X, y = load_diabetes(return_X_y=True)
    result = probe(X, y, loss="squared", learning_curve=True)
    reference = linear_model.Ridge(alpha=1 / (2 * result.C))
    assert result.model.predict(X) == pytest.approx(reference.fit(X, y).predict(X))
    assert result.test.r2 == pytest.approx(cross_val_score(reference, X, y).mean(), abs=0.03)
    assert (result.verdict.code, result.certificate.status) == ("accessible", "certified")
    assert (
        result.controls["shuffled_labels"].score < 0.02 < result.controls["covariance"].score < result.test.r2
    )


@pytest.mark.parametrize("kind", [float, str])
def test_many_distinct_numbers_are_never_silently_classes(kind):
    X, _ = planted(150, 3)
    for y in (X[:, 0], np.arange(150), np.arange(150) % 30 + 0.5, np.arange(150) % 30 + 18):
        with pytest.raises(InputError, match="--loss squared"):
            probe(X, y.astype(kind))
    positions, quick = (np.arange(150) % 30).astype(kind), {"C": 1, "test_size": 0.2, **QUICK}
    assert "numeric_labels" in codes(probe(X, positions, **quick))
    assert "numeric_labels" not in codes(probe(X, positions, as_classes=True, **quick))


def test_rare_classes_are_named_and_give_no_nan():
    X, y = planted(90, 4)
    y[:3] = [2, 3, 3]
    result = probe(X, y, inspect=False, learning_curve=True, code_length=True)
    assert "2 has 1, 3 has 2" in codes(result)["rare_classes"].message
    assert 0 not in result.predictions.rows
    assert np.isfinite([*result.path.validation, result.test.log_loss, result.code_length.bits]).all()
    with pytest.raises(InputError, match="Class 'b' has 1 row;"):
        probe(X[:12], ["a"] * 11 + ["b"], folds=3)


def test_test_labels_are_matched_by_spelling_and_unseen_ones_count_as_errors():
    X, y = planted(100, 4, strength=9)
    labels = np.array([*y[:19].astype(str), "other"])
    with pytest.warns(UserWarning, match="matched by spelling"):
        result = probe(X[20:], y[20:], test=(X[:20], labels), C=1, **QUICK)
    assert result.test.accuracy == 0.95
    assert "'other'" in codes(result)["unseen_classes"].message


def test_every_storage_gives_the_same_probe(tmp_path):
    X, y = planted(200, 6)
    np.save(tmp_path / "X.npy", X)
    forms = [X, np.load(tmp_path / "X.npy", mmap_mode="r"), sparse.csr_array(X)]
    first, *others = (probe(one, y, test_size=0.2, C=[0.01, 1], inspect=False) for one in forms)
    for other in others:
        assert other.certificate.primal == pytest.approx(first.certificate.primal, rel=2e-6)
        assert other.test.accuracy == first.test.accuracy


def test_pooling_is_kept_in_the_model():
    X, y = planted(100, 4)
    tokens, mask = np.stack([X, X, np.full_like(X, np.nan)], axis=1), np.tile([1, 1, 0], (100, 1))
    result = probe(tokens, y, pool="mean", mask=mask, C=1, **QUICK)
    assert np.array_equal(result.model.predict(tokens, mask=mask), result.model.predict(X))


def test_a_one_hot_matrix_is_several_labels_with_a_note():
    X, y = planted(60, 4)
    result = probe(X, np.eye(2)[y], **QUICK)
    assert result.names == ("0", "1") and "may be one-hot classes" in " ".join(result.notes)


def test_a_fit_without_a_certificate_warns_and_is_a_finding():
    X, y = planted(60, 4)
    with pytest.warns(ConvergenceWarning):
        result = probe(X * [1, 1, 1, 1e12], y * 1e-3, loss="squared", C=1e30, scale="none", **QUICK)
    assert "not_certified" in codes(result)


@given(
    seed=st.integers(0, 10_000),
    n=st.integers(2, 24),
    n_classes=st.integers(2, 5),
    n_groups=st.sampled_from([None, 3, 8]),
    flat=st.booleans(),
    loss=st.sampled_from(["logistic", "squared_hinge", "squared"]),
    test_size=st.sampled_from([None, 0.2, 0.9]),
)
def test_tiny_data_gets_a_result_without_nan_or_a_clear_refusal(
    seed, n, n_classes, n_groups, flat, loss, test_size
):
    rng = np.random.default_rng(seed)
    X, y = np.ones((n, 2)) if flat else rng.normal(size=(n, 2)), rng.integers(0, n_classes, n)
    groups = n_groups and rng.integers(0, n_groups, n)
    try:
        result = probe(X, y, groups=groups, loss=loss, test_size=test_size, C=[1, 2], folds=2, inspect=False)
    except InputError as error:
        assert "expected" in str(error)
        return
    assert result.test.interval[0] <= result.test.score <= result.test.interval[1]
    assert np.isfinite([*result.path.validation, *(one.score for one in result.controls.values())]).all()
    assert "nan" not in f"{result} {result.verdict}".split()
    assert not flat or result.verdict.code == "no_evidence"


def with_nan(X, row):
    return np.where(np.arange(len(X))[:, None] == row, np.nan, X)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: {"X": with_nan(X, 57)}, "NaN at row 57"),
        (lambda X, y: {"X": with_nan(X, 57), "inspect": False}, "NaN at row 57"),
        (lambda X, y: {"test": (with_nan(X, 3), y)}, "test contains NaN at row 3"),
        (lambda X, y: {"X": X[:, None]}, "pool"),
        (lambda X, y: {"y": y[1:]}, "59 values for 60 rows"),
        (lambda X, y: {"y": 0 * y}, "one class"),
        (lambda X, y: {"y": None}, "y is None"),
        (lambda X, y: {"y": np.where(y, "a", "b"), "loss": "squared"}, "not numeric"),
        (lambda X, y: {"groups": y}, "has 1 group"),
        (lambda X, y: {"groups": [None, *range(59)]}, "groups"),
        (lambda X, y: {"test": X}, r"expected \(X, y\)"),
        (lambda X, y: {"test": (X[:, 1:], y)}, "3 features; expected 4"),
        (lambda X, y: {"test": (X, y + 5)}, "expected some of the training labels"),
        (lambda X, y: {"test": (X, y), "nested": True}, "one way"),
        (lambda X, y: {"test": (X, y), "versus": X}, "versus_test"),
        (lambda X, y: {"test": (X, y), "types": y}, "test_types"),
        (lambda X, y: {"versus": X[1:]}, "same 60 rows"),
        (lambda X, y: {"C": np.inf}, "C is inf"),
        (lambda X, y: {"degree": [1, 0]}, "degree"),
        (lambda X, y: {"seed": -1}, "seed"),
        (lambda X, y: {"test_size": 0.001}, "holds out 0"),
        (lambda X, y: {"preset": "mteb", "C": 2}, "fixes it"),
        (lambda X, y: {"loss": "hinge", "code_length": True}, "probabilities"),
    ],
)
def test_bad_input_is_refused(change, message):
    X, y = planted(60, 4)
    with pytest.raises(InputError, match=message):
        probe(**{"X": X, "y": y} | change(X, y))

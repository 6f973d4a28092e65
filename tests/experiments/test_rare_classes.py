import json
import pickle

import numpy as np
import pytest
from sklearn import linear_model
from sklearn import metrics as reference
from support.probes import QUICK, planted

from linlens import InputError, load, probe, save
from linlens.evaluation import metrics
from linlens.evaluation.intervals import Sampling
from linlens.evaluation.scorer import Scorer
from linlens.geometry.point_metrics import SCORINGS, point_score

FIXED = {"C": 1, "scale": "none", **QUICK}


def rare(n_rows, names=("ok", "spam"), share=0.05, strength=1.5, seed=0):
    """The second name is the rare class's, whose first feature is higher."""
    rng = np.random.default_rng(seed)
    own = rng.random(n_rows) < share
    return rng.normal(size=(n_rows, 4)) + strength * np.outer(own, [1, 0, 0, 0]), np.array(names)[own * 1]


@pytest.mark.parametrize("names", [("ok", "spam"), ("ok", "fraud")])
def test_the_rare_class_is_positive_wherever_it_sorts(names):
    X, y = rare(3000, names)
    result = probe(X, y, **FIXED)
    held, found = result.predictions, result.test.detection
    own, scores = held.labels == names[1], held.scores * (1 if names[1] > names[0] else -1)
    assert (result.protocol.positive, found.label, result.test.unbalanced) == (names[1], names[1], True)
    assert found.auroc.value == pytest.approx(reference.roc_auc_score(own, scores))
    assert found.auroc.value == pytest.approx(result.test.auroc)
    assert result.test.average_precision == pytest.approx(reference.average_precision_score(own, scores))
    assert result.test.intervals["average_precision"] == found.average_precision.interval
    assert found.recall.value == reference.recall_score(own, held.predicted == names[1])
    assert result.direction()[0] > 1
    assert result.verdict.evidence.startswith(f"For the class {names[1]}, held-out AUROC")
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["test"]["detection"]["roc"][-1] == [1, 1]


@pytest.mark.parametrize("names", [(1, 0), (True, False), (1.0, -1.0)])
def test_yes_stays_positive_where_it_is_common_and_the_rare_class_still_leads(names):
    X, y = rare(2000, names, share=0.1)
    result = probe(X[400:], y[400:], test=(X[:400], y[:400]), **FIXED)
    held, found = result.predictions, result.test.detection
    assert (result.protocol.positive, found.label) == names
    assert held.scores == pytest.approx(result.model.decision_function(X[held.rows]))
    assert result.direction() == pytest.approx(result.model.coef_[0])
    own = held.labels == names[1]
    assert found.average_precision.value == pytest.approx(
        reference.average_precision_score(own, -held.scores)
    )
    flagging = probe(X, y, false_positive_rate=0.2, **FIXED)
    assert flagging.test.detection.recall.value == flagging.threshold.recall > 0.5


def test_the_curves_points_are_scikit_learns():
    result = probe(*rare(4000), **FIXED)
    own, scores, found = result.predictions.labels == "spam", result.predictions.scores, result.test.detection
    roc = reference.roc_curve(own, scores, drop_intermediate=False)[:2]
    precision, recall, _ = reference.precision_recall_curve(own, scores)
    for ours, theirs in ((found.roc, roc), (found.precision_recall, (recall, precision))):
        assert 30 < len(ours) <= 201
        assert set(map(tuple, ours.round(12))) <= set(zip(*np.round(theirs, 12), strict=True))
    assert np.trapezoid(*found.roc.T[::-1]) == pytest.approx(found.auroc.value, abs=0.003)


def test_among_more_classes_average_precision_is_the_mean_or_the_named_ones():
    X, y = planted(1200, 4, n_classes=3)
    mean, named = (
        probe(X[240:], y[240:], test=(X[:240], y[:240]), positive=one, **FIXED) for one in (None, 2)
    )
    held = mean.predictions
    each = reference.average_precision_score(
        held.labels, mean.model.predict_proba(X[held.rows]), average=None
    )
    assert held.scores == pytest.approx(mean.model.decision_function(X[held.rows]))
    assert (mean.test.average_precision, named.test.average_precision) == pytest.approx(
        (each.mean(), each[2])
    )
    assert (mean.test.detection, named.test.detection.label) == (None, 2)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("scoring", SCORINGS)
def test_a_figure_with_influences_is_the_plain_score(scoring, n_classes):
    rng = np.random.default_rng(0)
    labels, scores = (
        rng.integers(0, n_classes, 200),
        rng.normal(size=(200, n_classes ** (n_classes > 2))).round(1),
    )
    found = Scorer(scoring).measure(labels, scores)
    assert Scorer(scoring).sign * found.value == pytest.approx(point_score(scoring, labels, scores))
    assert found.influence.sum() == pytest.approx(0, abs=1e-12)


def test_a_rows_influence_on_average_precision_is_the_derivative_in_its_weight():
    rng = np.random.default_rng(0)
    own = rng.random(40) < 0.3
    scores = (rng.normal(size=40) + own).round(1)
    found = metrics.average_precision(own, scores)
    moved = [
        reference.average_precision_score(own, scores, sample_weight=1 + 1e-6 * row) for row in np.eye(40)
    ]
    assert found.influence == pytest.approx((np.array(moved) - found.value) / 1e-6, abs=1e-6)


@pytest.mark.parametrize(("positives", "strength"), [(10, 1.2), (30, 2.0), (300, 1.0)])
def test_the_interval_of_average_precision_covers(positives, strength):
    rng, own = np.random.default_rng(0), np.arange(1000) < positives
    many = np.tile(own, 300)
    truth = reference.average_precision_score(many, rng.normal(size=len(many)) + strength * many)
    found = [metrics.average_precision(own, rng.normal(size=1000) + strength * own) for _ in range(500)]
    low, high = np.transpose([Sampling().interval(one) for one in found])
    assert np.mean((low <= truth) & (truth <= high)) >= 0.93


@pytest.mark.parametrize("scoring", ["auroc", "average_precision", "log_loss"])
def test_scoring_chooses_and_judges(scoring):
    X, y = rare(4000, ("ok", "fraud"), strength=1.2)
    result = probe(X, y, scoring=scoring, C=[1e-4, 1], **QUICK)
    assert (result.path.metric, result.protocol.scoring) == (scoring, scoring)
    assert result.path.validation[result.path.best] == pytest.approx(getattr(result.test, scoring), abs=0.1)
    assert (result.verdict.code, probe(X, y, **FIXED).verdict.code) == ("accessible", "weak")


@pytest.mark.parametrize("class_weight", ["balanced", {"spam": 12.0}])
def test_class_weights_give_scikit_learns_model(class_weight, tmp_path):
    X, y = rare(2000)
    result = probe(X, y, class_weight=class_weight, C=[0.1, 1], inspect=False, learning_curve=True)
    expected = linear_model.LogisticRegression(C=result.C, class_weight=class_weight, tol=1e-10)
    assert result.model.predict_proba(X) == pytest.approx(expected.fit(X, y).predict_proba(X), abs=2e-3)
    assert result.test.accuracy < result.controls["majority"].score
    assert (result.verdict.code, result.path.metric) == ("accessible", "balanced_accuracy")
    save(result.model, tmp_path / "model.safetensors")
    refitted = load(tmp_path / "model.safetensors").fit(X, y)
    assert refitted.predict_proba(X) == pytest.approx(result.model.predict_proba(X), abs=2e-3)


@pytest.mark.parametrize("names", [("ok", "spam"), ("ok", "fraud")])
@pytest.mark.parametrize("options", [{}, {"scale": "standard", "loss": "squared_hinge"}])
def test_the_threshold_is_the_models_and_survives_saving(names, options, tmp_path):
    X, y = rare(4000, names)
    result = probe(X[800:], y[800:], test=(X[:800], y[:800]), false_positive_rate=0.1, **FIXED | options)
    held, threshold = result.predictions, result.threshold
    flagged, own = (held.scores > threshold.value) == (names[1] > names[0]), held.labels == names[1]
    assert np.array_equal(flagged, held.predicted == names[1])
    assert (threshold.recall, threshold.false_positive_rate) == (flagged[own].mean(), flagged[~own].mean())
    assert threshold.false_positive_rate == pytest.approx(0.1, abs=0.04)
    assert threshold.recall_interval[0] < threshold.recall < threshold.recall_interval[1]
    assert (result.protocol.train_rows, threshold.negatives) == (3200, np.sum(y[800:] == names[0]))
    assert all(row.prediction == result.model.predict(X[[row.row]])[0] for row in result.notable_rows)
    save(result.model, tmp_path / "model.safetensors")
    for model in (
        result.model,
        load(tmp_path / "model.safetensors"),
        pickle.loads(pickle.dumps(result.model)),
    ):
        assert np.array_equal(model.predict(X[held.rows]), held.predicted)


def test_the_rate_holds_on_average_where_the_weights_memorise_their_rows():
    rng, y, rates = np.random.default_rng(0), np.arange(160) < 40, []
    for _ in range(40):
        X, test = rng.normal(size=(160, 150)), (rng.normal(size=(160, 150)), y)
        rates.append(probe(X, y, test=test, false_positive_rate=0.1, **FIXED).threshold.false_positive_rate)
    assert 0.05 < np.mean(rates) < 0.12


def test_tied_scores_do_not_exceed_the_rate():
    X, y = rare(4000)
    assert probe(X[:, :1] > 0.5, y, false_positive_rate=0.1, **FIXED).threshold.false_positive_rate == 0


def test_under_nested_folds_each_has_its_threshold():
    result = probe(*rare(600, share=0.2), false_positive_rate=0.05, C=1, inspect=False, permutations=9)
    assert (result.protocol.evaluation, result.permutation.p_value) == ("nested", 0.1)
    assert result.threshold.false_positive_rate == pytest.approx(0.05, abs=0.035)


def test_a_rate_that_the_test_set_exceeds_is_a_finding():
    X, y = rare(2000)
    result = probe(X, y, test=(X[:500] + 1, y[:500]), false_positive_rate=0.02, **FIXED)
    assert "threshold_missed" in {finding.code for finding in result.findings}


def test_too_few_negatives_are_refused_with_a_count_that_suffices():
    X, y = rare(3000, (False, True))
    rows = np.r_[np.flatnonzero(y)[:40], np.flatnonzero(~y)]
    options = {"test": (X[-300:], y[-300:]), "false_positive_rate": 0.01, **FIXED}
    for few in (rows[:138], np.tile(rows[:138], 5)):
        with pytest.raises(InputError, match=r"at least 99 negative rows.* there are 98"):
            probe(X[few], y[few], **options)
    assert probe(X[rows[:139]], y[rows[:139]], **options).threshold.negatives == 99


@pytest.mark.parametrize("n_classes", [2, 3])
def test_directions_are_in_the_callers_units(n_classes):
    X, y = planted(1200, 4, n_classes=n_classes)
    X = X * [100, 1, 0.01, 1] + 7
    result = probe(X, y, C=1, scale="standard", **QUICK)
    offsets = result.model.decision_function(X) - X @ result.direction().T
    assert np.ptp(offsets, axis=0) == pytest.approx(0, abs=1e-9)
    expected = [X[y == code].mean(0) - X[y != code].mean(0) for code in range(n_classes)]
    assert result.direction("mean_difference") == pytest.approx(
        np.array(expected[1] if n_classes == 2 else expected)
    )


def test_directions_of_a_numeric_target_and_of_a_curved_probe():
    X, _ = planted(200, 3)
    y = X @ [1.0, 2.0, 0.0]
    result = probe(X * 10, y, loss="squared", C=1e6, scale="standard", **QUICK)
    assert result.direction() == pytest.approx([0.1, 0.2, 0], abs=1e-6)
    assert result.direction("mean_difference") == pytest.approx(np.polyfit(y, X * 10, 1)[0])
    curved = probe(X, y > 0, degree=2, C=1, **QUICK)
    assert curved.direction("mean_difference").shape == (3,)
    for kind, message in (("probe", "curved boundary"), ("other", "expected 'probe' or")):
        with pytest.raises(InputError, match=message):
            curved.direction(kind)


def test_an_l1_probe_is_the_sparse_optimum_and_its_path_is_sparse_too():
    X, y = planted(1000, 30)
    result = probe(X, y, l1_ratio=1, inspect=False)
    expected = linear_model.LogisticRegression(C=result.C, l1_ratio=1, solver="saga", tol=1e-9, max_iter=5000)
    assert result.direction() == pytest.approx(expected.fit(X, y).coef_[0], abs=5e-3)
    assert 2 <= np.count_nonzero(result.direction()) < 25
    assert (result.certificate.status, result.protocol.l1_ratio) == ("certified", 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scoring": "f2"}, "expected one of accuracy"),
        ({"scoring": "log_loss", "loss": "hinge"}, "needs probabilities"),
        ({"scoring": "auroc", "loss": "squared"}, "only for classes"),
        ({"positive": "1"}, "expected one of the labels"),
        ({"positive": [0, 1]}, "expected one of the labels"),
        ({"class_weight": {"1": 2}}, "not a label"),
        ({"class_weight": {1: 0}}, "gives 1 no weight"),
        ({"class_weight": "even"}, "'balanced'"),
        ({"false_positive_rate": 1}, "between 0 and 1"),
        ({"false_positive_rate": 0.2}, "expected two"),
        ({"false_positive_rate": 0.2, "preset": "mteb"}, "fixes it"),
        ({"l1_ratio": 2}, "l1_ratio"),
        ({"l1_ratio": 1, "loss": "hinge"}, "squared_hinge"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        probe(*planted(90, 4, n_classes=3), **options, **QUICK)

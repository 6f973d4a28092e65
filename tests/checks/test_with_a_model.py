"""Scores, distances and margins of a model on the inspected rows."""

import numpy as np
import pytest
from sklearn import linear_model, pipeline, preprocessing
from support.inspecting import faults, gaussian

import linlens
from linlens import InputError, inspect

X = gaussian(300, 6) * [1, 2, 3, 1, 2, 3] + 1
Y = np.where(X[:, 0] + X[:, 1] + gaussian(300, seed=1) > 2, "yes", "no")


def test_scores_and_distances_are_kept_apart():
    points, w = np.array([[2, -1], [3, 2], [-2, -1], [0, 0]]), np.array([0.8, 1.3])
    small, large = (inspect(points, [1, 1, 0, 1], model=(k * w, k * -0.2)).statistics.model for k in (1, 100))
    assert (small.scores.minimum, small.scores.maximum, large.scores.maximum) == pytest.approx(
        (-3.1, 4.8, 480)
    )
    for model in (small, large):
        assert (model.distances.minimum, model.distances.maximum) == pytest.approx(
            (-2.0309, 3.1446), abs=1e-4
        )
    assert (*small.weight_norm, *small.intercept) == pytest.approx((np.hypot(0.8, 1.3), -0.2))
    assert (small.wrong_side, small.inside_margin, small.beyond_margin) == (0.25, 0.25, 0.5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: linlens.LinearSVM(),
        lambda: linlens.LinearModel(linlens.LogisticRegression(), scale="standard", degree=2),
        lambda: linear_model.LogisticRegression(),
        lambda: pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()),
    ],
)
def test_any_linear_model_gives_its_own_scores(make):
    model = make().fit(X, Y)
    inspection = inspect(X, Y, model=model)
    assert inspection.findings == ()
    assert inspection.statistics.model.scores.mean == pytest.approx(model.decision_function(X).mean())
    assert inspection.statistics.model.accuracy == pytest.approx(model.score(X, Y))
    assert faults(inspect(X[:, :5], Y, model=model)) == ["dimension_mismatch"]


def test_a_model_that_pools_scores_each_item():
    tokens, mask = gaussian(300, 5, 6) + X[:, None], np.arange(5) < np.arange(300)[:, None] % 4 + 2
    model = linlens.LinearModel(linlens.LogisticRegression(), pool="mean").fit(tokens, Y, mask=mask)
    figures = inspect(tokens, Y, mask=mask, model=model).statistics.model
    assert (figures.rows, figures.accuracy) == (300, pytest.approx(model.score(tokens, Y, mask=mask)))


def test_a_torch_layer_with_many_classes():
    torch = pytest.importorskip("torch")
    layer, y = torch.nn.Linear(6, 3).double(), np.arange(300) % 3
    scores = layer(torch.tensor(X)).detach().numpy()
    figures = inspect(X, y, model=layer).statistics.model
    assert figures.scores.mean == pytest.approx(scores.max(axis=1).mean())
    assert figures.wrong_side == pytest.approx(np.mean(scores.argmax(axis=1) != y))


def test_a_transposed_input_is_pointed_out():
    finding = inspect(gaussian(4, 6, 9), model=(np.ones(6), 0)).finding("dimension_mismatch")
    assert (finding.severity, "axis 1" in finding.fix) == ("error", True)


def test_one_sided_scores_and_their_cause():
    model = linear_model.LogisticRegression().fit(X, Y)
    (finding,) = inspect(X + 8, Y, model=model).at_least("warning")
    assert (finding.code, finding.evidence["class"]) == ("one_sided_scores", "yes")
    assert finding.remedies[1].after == pytest.approx(model.score(X, Y), abs=0.03)
    (finding,) = inspect(X + 8, model=model, against=X).at_least("warning")
    assert (finding.code, finding.explains) == ("drift", ("one_sided_scores",))
    assert faults(inspect(X[Y == "yes"] + 8, Y[Y == "yes"], model=model)) == []


def test_zero_weights_have_no_distance():
    inspection = inspect(X, model=(np.zeros(6), 1.0))
    assert inspection.statistics.model.distances is None
    assert "all zero" in inspection.finding("one_sided_scores").fix


def test_a_regressor_has_no_sides():
    inspection = inspect(X, X[:, 0], model=linear_model.Ridge().fit(X, X[:, 0] + 100))
    assert inspection.skipped["one_sided_scores"] == "the model is a regressor"


def test_rows_that_are_not_finite_are_not_scored():
    holed = np.where(np.arange(300)[:, None] == 4, np.nan, X)
    assert inspect(holed, Y, model=linear_model.LogisticRegression().fit(X, Y)).statistics.model.rows == 299


def test_labels_that_the_model_does_not_know_are_refused():
    with pytest.raises(InputError, match="the model's classes"):
        inspect(X, Y == "yes", model=linear_model.LogisticRegression().fit(X, Y))

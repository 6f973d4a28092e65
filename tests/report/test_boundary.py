import numpy as np
import pytest
from matplotlib.contour import ContourSet
from support import reports

import linlens


def lines_of(result):
    """Each contour's level, and the points on it."""
    (axes,) = result.figures()["boundary"].axes
    contours = [one for one in axes.collections if isinstance(one, ContourSet)]
    return axes, [(one.levels[0], one.get_paths()[0].vertices) for one in contours]


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_the_boundary_lies_at_the_threshold_in_the_features_own_units():
    result = reports.rare_class()
    axes, lines = lines_of(result)
    scores = [result.model.decision_function(points) - result.threshold.value for _, points in lines]
    assert sorted(round(float(np.mean(one))) for one in scores) == [-1, 0, 1]
    assert all(np.abs(one - one.round()).max() < 1e-4 for one in scores)
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("calls", reports.MATHS)
    assert [text.get_text() for text in axes.get_legend().get_texts()][:2] == [reports.SCRIPT, "stay"]


def test_a_curved_boundary_among_three_classes_lies_where_the_best_two_tie():
    X = np.random.default_rng(0).standard_normal((400, 2))
    y = np.digitize(np.hypot(*X.T), [0.9, 1.5])
    result = linlens.probe(X[80:], y[80:], test=(X[:80], y[:80]), degree=2, C=1.0, controls=False)
    axes, lines = lines_of(result)
    assert len(lines) == 6
    for level, points in lines:
        ranked = np.sort(result.model.decision_function(points), axis=1)
        np.testing.assert_allclose(ranked[:, -1] - ranked[:, -2], level, atol=0.05)
    held = result.predictions.rows
    for code in range(3):
        np.testing.assert_array_equal(axes.lines[code].get_xydata(), X[held][y[held] == code])
    assert "boundary" not in result.to_dict()["margins"]


def test_other_widths_have_no_picture():
    assert reports.two_classes().margins.boundary is None

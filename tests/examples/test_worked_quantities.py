"""Shapes, pooling and quantities whose right values can be worked out on paper."""

import numpy as np
import pytest

from linlens import Hyperplane, InputError, compare, normalize, pool


def test_a_head_on_tokens_gives_a_score_for_each_token():
    torch = pytest.importorskip("torch")
    from linlens.torch import LinearSVMHead, svm_objective

    hidden, head = torch.randn(8, 128, 768, generator=torch.manual_seed(0)), LinearSVMHead(768)
    assert head(hidden).shape == (8, 128, 1)
    with pytest.raises(InputError, match=r"\(8, 128, 1\) for 8 labels.*pool first"):
        svm_objective(head(hidden), torch.arange(8) % 2, head.weight)
    mean, first = head(pool(hidden, "mean")), head(pool(hidden, "first"))
    assert mean.shape == first.shape == (8, 1)
    assert not torch.allclose(mean, first)
    with pytest.raises(InputError, match=r"98,304 features.*768"):
        Hyperplane.from_model(head).scores(hidden.flatten(1))


def test_scores_are_not_distances():
    X = [(2, -1), (3, 2), (-2, -1), (0, 0)]
    for factor in (1, 100):
        plane = Hyperplane(factor * np.array([0.8, 1.3]), factor * -0.2)
        assert plane.scores(X) == pytest.approx(factor * np.array([0.1, 4.8, -3.1, -0.2]))
        assert plane.signed_distance(X) == pytest.approx([0.0655, 3.1446, -2.0309, -0.1310], abs=5e-5)
    with pytest.warns(RuntimeWarning, match="undefined"):
        assert np.isnan(Hyperplane([0, 0], -0.2).signed_distance(X)).all()


def test_the_boundary_is_orthogonal_to_w():
    plane, points = Hyperplane([0.8, 1.3], -0.2), np.array([[0.25, 0], [0, 0.2 / 1.3]])
    assert plane.scores(points) == pytest.approx([0, 0])
    assert plane.angle_to(points[0] - points[1]).angle_degrees == pytest.approx(90)


def test_dot_cosine_and_distance_disagree():
    for factor in (1, 7):
        found = compare((3 * factor, 4 * factor), (1, 0))
        assert (found.dot, found.cosine) == pytest.approx((3 * factor, 0.6))
        assert found.angle_degrees == pytest.approx(53.13, abs=5e-3)
    found = compare((1, 1), [(10, 10), (1.2, 1)])
    assert found.dot == pytest.approx([20, 2.2])
    assert found.cosine == pytest.approx([1, 0.9959], abs=5e-5)
    assert found.distance == pytest.approx([12.7279, 0.2], abs=5e-5)


def test_normalising_the_wrong_axis_gives_no_unit_vectors():
    x = np.arange(1, 25).reshape(2, 4, 3)
    right = [0.2409, 0.5887, 0.9456, 1.3043, 0.6445, 0.7829, 0.9213, 1.0597]
    assert np.linalg.norm(normalize(x, axis=1), axis=-1).ravel() == pytest.approx(right, abs=5e-5)
    assert np.linalg.norm(normalize(x), axis=-1) == pytest.approx(1)


def test_a_change_of_units_moves_only_the_raw_ranking():
    X, w, units = np.random.default_rng(0).normal(size=(200, 3)), np.array([3, 1, 0.5]), np.array([100, 1, 1])
    before, after = Hyperplane(w).influence(X), Hyperplane(w / units).influence(X * units)
    assert Hyperplane(w / units).scores(X * units) == pytest.approx(Hyperplane(w).scores(X))
    for measure in ("contributions", "standardized_weights", "correlations"):
        assert getattr(after, measure) == pytest.approx(getattr(before, measure))
    assert (abs(before.weights).argmax(), abs(after.weights).argmax()) == (0, 1)
    assert [feature.name for feature in after.top] == ["x0", "x1", "x2"]
    assert before.warnings == ()
    assert "scales differ" in after.warnings[0]


def test_hinge_loss_and_the_three_regions():
    functional, plane = [2, 1, 0.4, -0.5, 0.3, -1.1], Hyperplane([1])
    each = [plane.margins([[m]], [1]) for m in functional]
    assert [one.hinge_loss for one in each] == pytest.approx([0, 0, 0.6, 1.5, 0.7, 2.1])
    assert [one.beyond for one in each] == [1, 1, 0, 0, 0, 0]
    assert [one.inside for one in each] == [0, 0, 1, 0, 1, 0]
    assert [one.wrong_side for one in each] == [0, 0, 0, 1, 0, 1]
    assert plane.margins([[0]], [1]).inside == 1

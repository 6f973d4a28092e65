import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics as reference

from linlens.evaluation import metrics
from linlens.evaluation.intervals import Sampling, mean_of
from linlens.geometry.scores import predicted_codes


def proportion(correct, groups=None):
    return Sampling(groups).estimate(mean_of(correct))


def paired(first, second, groups=None):
    return Sampling(groups).difference(mean_of(first), mean_of(second))


def draw(rng, n_groups, size, n_classes, shared):
    """Scores whose quality varies by group, as strongly as `shared` says."""
    groups = np.repeat(np.arange(n_groups), size)
    prior = np.arange(n_classes, 0, -1) / np.arange(n_classes + 1).sum()
    labels = rng.choice(n_classes, len(groups), p=prior)
    scores = rng.normal(size=(len(groups), n_classes))
    scores[np.arange(len(groups)), labels] += 1.5 + shared * rng.normal(size=n_groups)[groups]
    return labels, scores[:, 1:] - scores[:, :1] if n_classes == 2 else scores, groups


@pytest.mark.parametrize("n_classes", [2, 5])
def test_figures_match_scikit_learn(n_classes):
    labels, scores, _ = draw(np.random.default_rng(0), 300, 1, n_classes, 0)
    scores = scores.round(1) + 0.01 if n_classes == 2 else scores  # ties
    found = metrics.class_scores(labels, scores, range(n_classes), Sampling(), probabilistic=True)
    chances = special.softmax(np.hstack([0 * scores, scores]) if n_classes == 2 else scores, axis=1)
    predicted = chances.argmax(axis=1)
    area = reference.roc_auc_score(labels, chances[:, 1] if n_classes == 2 else chances, multi_class="ovr")
    assert found.accuracy == pytest.approx(reference.accuracy_score(labels, predicted))
    assert found.balanced_accuracy == pytest.approx(reference.balanced_accuracy_score(labels, predicted))
    assert found.macro_f1 == pytest.approx(reference.f1_score(labels, predicted, average="macro"))
    assert found.auroc == pytest.approx(area)
    assert found.log_loss == pytest.approx(reference.log_loss(labels, chances))
    assert np.array_equal(found.confusion, reference.confusion_matrix(labels, predicted))
    per_class = [[one.precision, one.recall, one.f1, one.rows] for one in found.per_class]
    assert np.allclose(np.transpose(per_class), reference.precision_recall_fscore_support(labels, predicted))
    assert found.most_confused[0].rows == (found.confusion * (1 - np.eye(n_classes))).max()


def test_calibration_error_by_hand():
    error, bins = metrics.calibration(np.array([0.9, 0.9, 0.55, 0.55]), np.array([True, False, True, True]))
    assert error == pytest.approx(0.5 * 0.4 + 0.5 * 0.45)
    assert [one.rows for one in bins] == [2, 2]


def test_absent_and_unseen_classes_give_none_and_never_nan():
    scores = np.array([[2.0, 0, 0], [2, 0, 0], [0, 2, 0]])
    found = metrics.class_scores(np.array([0, 3, 0]), scores, "abcd", Sampling(), probabilistic=True)
    assert found.accuracy == pytest.approx(1 / 3)
    assert [one.recall for one in found.per_class] == [0.5, None, None, 0]
    assert np.isfinite([found.log_loss, found.macro_f1, found.auroc, found.balanced_accuracy]).all()


def test_numeric_figures_match_scikit_learn_and_scipy():
    values, noise = np.random.default_rng(0).normal(size=(2, 900)).round(1)
    predicted = values + noise
    found = metrics.numeric_scores(values, predicted, Sampling())
    assert found.r2 == pytest.approx(reference.r2_score(values, predicted))
    assert found.rmse == pytest.approx(reference.root_mean_squared_error(values, predicted))
    assert found.pearson == pytest.approx(stats.pearsonr(values, predicted)[0])
    assert found.spearman == pytest.approx(stats.spearmanr(values, predicted)[0])
    assert found.sample.shape == (500, 2)


@pytest.mark.parametrize("right", [0, 1, 37, 50])
def test_without_groups_the_interval_is_wilsons(right):
    expected = stats.binomtest(right, 50).proportion_ci(method="wilson")
    assert proportion(np.arange(50) < right).interval == pytest.approx(tuple(expected))


def test_copies_within_a_group_do_not_narrow_the_interval():
    correct = np.arange(80) < 60
    copied = proportion(np.repeat(correct, 25), np.repeat(np.arange(80), 25))
    assert copied.interval == pytest.approx(proportion(correct).interval, abs=0.004)


def test_one_group_supports_no_interval():
    assert proportion(np.arange(9) < 5, np.zeros(9, int)).interval == (0, 1)


def covers(interval, truth):
    return interval[0] <= truth <= interval[1]


@pytest.mark.parametrize(("n_groups", "size", "shared", "n_classes"), [(200, 1, 0, 2), (30, 20, 1.2, 4)])
def test_intervals_cover_the_truth_by_simulation(n_groups, size, shared, n_classes):
    rng = np.random.default_rng(1)

    def measure(n_groups, size):
        labels, scores, groups = draw(rng, n_groups, size, n_classes, shared)
        sampling = Sampling(groups if size > 1 else None)
        found = metrics.class_scores(labels, scores, range(n_classes), sampling, probabilistic=True)
        return found, labels == predicted_codes(scores)

    truth, _ = measure(150_000, 1)
    samples = [measure(n_groups, size) for _ in range(400)]
    for name in ("accuracy", "balanced_accuracy", "macro_f1", "auroc", "log_loss"):
        hits = [covers(one.intervals.get(name, one.interval), getattr(truth, name)) for one, _ in samples]
        assert 0.92 <= np.mean(hits) < 1, name
    if size > 1:
        assert np.mean([covers(proportion(right).interval, truth.accuracy) for _, right in samples]) < 0.8


def test_r2_and_paired_intervals_cover_the_truth_by_simulation():
    rng, groups = np.random.default_rng(2), np.repeat(np.arange(40), 10)
    explained, differences = [], []
    for _ in range(500):
        signal, noise = rng.normal(size=(2, 400)) + rng.normal(size=(2, 40))[:, groups]
        statistic = metrics.r_squared(2 * signal + noise, 2 * signal)
        explained.append(covers(metrics.r_squared_interval(statistic, Sampling(groups)), 0.8))
        truth = stats.norm.cdf(1.5 / 2**0.5) - stats.norm.cdf(1 / 2**0.5)
        differences.append(covers(paired(noise < 1.5, noise < 1, groups).interval, truth))
    assert 0.92 <= np.mean(explained) <= 0.98
    assert 0.92 <= np.mean(differences) < 1


def test_pairing_finds_a_difference_that_two_intervals_would_hide():
    first, second = np.arange(500) < 400, np.arange(500) < 385
    assert Sampling().interval(mean_of(first))[0] < Sampling().interval(mean_of(second))[1]
    assert paired(first, second).interval[0] > 0

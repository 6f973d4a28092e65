import math

import numpy as np
import pytest
from scipy import sparse, stats
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestCentroid
from support.probes import QUICK, planted

from linlens import probe
from linlens.evaluation import selection
from linlens.experiments.probe.permutation import permuted


def on_halves(X, y, **options):
    half = len(y) // 2
    return probe(X[:half], y[:half], test=(X[half:], y[half:]), **{"C": 1, "inspect": False} | options)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_default_controls_match_independent_answers(n_classes):
    X, y = planted(400, 150, n_classes=n_classes)
    controls = on_halves(X + 3, y).controls
    assert controls["majority"].score == np.mean(y[200:] == np.bincount(y[:200]).argmax())
    assert controls["mean_difference"].score == NearestCentroid().fit(X[:200], y[:200]).score(
        X[200:], y[200:]
    )
    shuffled = [on_halves(X, y, seed=seed).controls["shuffled_labels"] for seed in range(8)]
    assert np.mean([one.score for one in shuffled]) == pytest.approx(1 / n_classes, abs=0.04)
    assert min(one.train_score for one in shuffled) > 0.95


def test_the_permutation_p_value_is_fishers_exact_one():
    X, y = planted(120, 5, strength=0.4)
    result = on_halves(X, y, permutations=4000, controls=False)
    exact = stats.fisher_exact(result.test.confusion, alternative="greater").pvalue
    assert result.permutation.p_value == pytest.approx(exact, abs=0.02)


def test_permutations_are_refitted_under_cross_validation():
    X, y = planted(80, 5)
    found = probe(X, y, C=1, permutations=19, **QUICK).permutation
    assert found.p_value == 1 / 20
    assert found.null_mean == pytest.approx(0.5, abs=0.06)


def test_permutations_respect_groups():
    rng, groups = np.random.default_rng(0), np.tile(np.arange(20), 6)
    between = permuted(groups % 2, groups, rng)
    assert np.array_equal(between, np.tile(between[:20], 6))
    assert not np.array_equal(between, groups % 2)
    within = permuted(np.arange(120), groups, rng)
    assert np.array_equal(groups[within], groups)
    assert not np.array_equal(within, np.arange(120))


def test_selectivity_tells_a_property_from_word_identity():
    rng = np.random.default_rng(0)
    words = rng.integers(0, 40, 600)
    y, noise = words % 2, 0.02 * rng.normal(size=(600, 40))
    identity = probe(np.eye(40)[words] + noise, y, types=words, C=10, test_size=0.3, **QUICK)
    abstract = on_halves(y[:, None] + noise, y, types=words[:300], test_types=words[300:], controls=False)
    assert identity.test.accuracy == abstract.test.accuracy == 1
    assert identity.selectivity.value == 0
    assert abstract.selectivity.interval[0] > 0.25


def test_code_length_nears_the_conditional_entropy_and_noise_does_not_compress():
    X, y = planted(8000, 2)
    result = on_halves(X, y, code_length=True, learning_curve=True, controls=False)
    code = result.code_length
    assert code.block_ends == (4, 8, 16, 32, 64, 128, 250, 500, 1000, 2000, 4000)
    assert (code.block_bits[0], code.uniform_bits) == (4, 4000)
    entropy = np.logaddexp(0, -2 * (X[:, 1] - X[:, 0]) * (2 * y - 1))[:4000].mean() / math.log(2)
    assert code.bits / 4000 == pytest.approx(entropy, abs=0.02)
    assert on_halves(X, y[::-1], code_length=True, controls=False).code_length.compression < 1.001
    assert [point.rows for point in result.learning_curve] == list(code.block_ends[2:])
    assert result.learning_curve[-1].score == result.test.accuracy


def test_the_learning_curve_rises_as_training_accuracy_falls():
    curve = on_halves(*planted(1000, 200), C=0.01, learning_curve=True, controls=False).learning_curve
    assert curve[0].score + 0.1 < curve[-1].score
    assert curve[0].train_score > curve[-1].train_score


def test_stability_tells_a_direction_from_noise():
    real, noise = (on_halves(*planted(1200, 100, strength=one), C=[0.001, 0.002]).stability for one in (2, 0))
    assert real.split_half_cosine > 0.8 > 0.3 > abs(noise.split_half_cosine)
    assert noise.fold_cosine == pytest.approx(noise.noise_cosine, abs=0.08)
    assert real.mean_difference_cosine > 0.95


def test_transfer_scores_the_same_model_elsewhere():
    X, y = planted(300, 4)
    result = on_halves(X, y, transfer={"same": (X[150:], y[150:]), "flipped": (-X, y)}, controls=False)
    same, flipped = result.transfer
    assert (same.score, same.interval) == (result.test.accuracy, result.test.interval)
    assert flipped.score == result.model.score(-X, y) < flipped.baseline


def test_versus_is_paired_on_the_same_splits():
    X, y = planted(600, 4)
    result, alone = probe(X, y, versus=X[:, 1:], C=1, **QUICK), probe(X[:, 1:], y, C=1, **QUICK)
    assert result.versus.score == alone.test.accuracy
    assert result.versus.difference.value == pytest.approx(result.test.accuracy - alone.test.accuracy)
    assert "higher" in result.versus.conclusion
    assert "Neither" in probe(X, y, versus=X[:, ::-1], C=1, **QUICK).versus.conclusion


def test_mteb_preset_follows_the_published_procedure():
    X, y = planted(600, 8, n_classes=5)
    order, expected = np.arange(300), []
    for _ in range(10):
        np.random.RandomState(42).shuffle(order)
        drawn = np.concatenate([order[y[order] == label][:8] for label in range(5)])
        reference = LogisticRegression(solver="newton-cg", tol=1e-10).fit(X[drawn], y[drawn])
        expected.append(reference.score(X[300:], y[300:]))
    result = on_halves(X, y, C=None, preset="mteb", tol=1e-10)
    assert result.repeats == pytest.approx(expected)
    assert result.test.accuracy == pytest.approx(np.mean(expected))
    assert (result.protocol.preset, result.test.rows) == ("mteb", 300)
    # Ten looks at 300 rows are not 3,000 rows.
    assert np.ptp(result.test.interval) > 0.06


def test_dinov2_preset_tries_its_grid_on_a_tenth_and_refits_on_all():
    result = on_halves(*planted(400, 4), C=None, preset="dinov2", controls=False)
    assert result.path.Cs == pytest.approx(np.logspace(-6, 5, 45))
    assert "20 validation rows" in result.protocol.description
    assert (result.protocol.preset, result.protocol.train_rows) == ("dinov2", 200)


def test_on_large_data_a_sample_chooses_and_all_rows_fit(monkeypatch):
    monkeypatch.setattr(selection, "_MOST_ROWS_CHOOSING", 100)
    monkeypatch.setattr(selection, "_MOST_ROWS_FOLDED", 50)
    X, y = planted(1000, 4)
    result = on_halves(X, y, C=None)
    assert "20 validation rows from a sample of 100" in result.protocol.description
    assert result.certificate.primal == pytest.approx(
        on_halves(X, y, C=result.C, scale="none").certificate.primal
    )


def test_unused_columns_change_no_figure():
    rng = np.random.default_rng(0)
    narrow = sparse.random_array((200, 30), density=0.2, format="csr", rng=rng)
    y, columns = (narrow @ rng.normal(size=30) > 0) * 1, np.sort(rng.choice(200_000, 30, replace=False))
    wide = sparse.csr_array((narrow.data, columns[narrow.indices], narrow.indptr), (200, 200_000))
    few, many = (probe(X, y, C=1, scale="standard", test_size=0.3) for X in (narrow, wide))
    assert many.controls["mean_difference"].score == few.controls["mean_difference"].score
    for kind in ("probe", "mean_difference"):
        np.testing.assert_allclose(many.direction(kind)[columns], few.direction(kind), atol=1e-3)
        assert np.count_nonzero(many.direction(kind)) == 30
    for name in ("cosines", "centred_cosines"):
        means = [getattr(one.inspection.statistics, name).mean for one in (few, many)]
        assert means[0] == pytest.approx(means[1], abs=0.01)

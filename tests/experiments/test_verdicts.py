"""Verdicts and intervals on awkward data. `benchmarks/verdicts.py` measures the rates on many more runs."""

import numpy as np
import pytest
from scipy import sparse, special, stats
from support.probes import QUICK, planted

from linlens import InputError, probe
from linlens.evaluation import metrics
from linlens.evaluation.intervals import Sampling, mean_of

FIXED = {"C": 1, "scale": "none", **QUICK}
UNEVEN = np.repeat(np.arange(20), [150, 50, *[3] * 18])


def proportion(correct, groups=None):
    return Sampling(groups).estimate(mean_of(correct))


def codes(result):
    return {finding.code: finding for finding in result.findings}


def covers(interval, truth):
    return interval[0] <= truth <= interval[1]


def grouped(rng, groups, centres, labels):
    return centres[groups] + 0.2 * rng.normal(size=(len(groups), centres.shape[1])), labels[groups], groups


@pytest.mark.parametrize("scale", ["auto", "none"])
def test_a_tie_in_accuracy_keeps_the_signal(scale):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(5000, 2))
    y = rng.random(5000) < special.expit(0.7 * X[:, 0] - 2.2)
    X[:, 1] *= 3e4
    result = probe(X, y, scale=scale, **QUICK)
    assert result.test.auroc == pytest.approx(probe(X, y, **FIXED).test.auroc, abs=0.01)
    assert result.verdict.code == "weak"


def test_a_tie_in_accuracy_keeps_the_degree_that_sees_the_signal():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2))
    y = rng.random(3000) < special.expit(np.tanh(2 * X[:, 0] * X[:, 1]) - 2.5)
    result = probe(X, y, degree=[1, 2], C=1, **QUICK)
    assert (result.protocol.degree, result.verdict.code) == (2, "weak")


@pytest.mark.parametrize("name", [lambda groups: groups, lambda groups: groups.astype(str)])
def test_groups_on_both_sides_support_no_claim(name):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(30), 10)
    people = rng.normal(size=(30, 40)), rng.integers(0, 2, 30)
    (X, y, _), (test_X, test_y, _) = (grouped(rng, groups, *people) for _ in range(2))
    result = probe(X, y, groups=groups, test=(test_X, test_y, name(groups)), **FIXED)
    assert result.test.accuracy > 0.95
    assert result.verdict.code == "no_evidence"
    assert "independent of training" in result.verdict.headline
    assert (codes(result)["shared_groups"].severity, codes(result)["shared_groups"].row_count) == (
        "warning",
        300,
    )


@pytest.mark.parametrize(("strength", "verdict"), [(0, "no_evidence"), (3, "accessible")])
def test_where_some_groups_are_shared_the_others_decide(strength, verdict):
    rng, people = np.random.default_rng(0), planted(160, 100, strength=strength)
    X, y, groups = grouped(rng, np.repeat(np.arange(100), 3), *people)
    result = probe(X, y, groups=groups, test=grouped(rng, np.repeat(np.arange(160), 3), *people), **FIXED)
    assert result.test.accuracy > 0.75
    assert result.verdict.code == verdict
    assert "rests on 180 held-out rows" in result.verdict.evidence


def test_two_files_that_each_number_their_sentences_share_none():
    (X, y), groups = planted(1200, 8), np.arange(600) // 6
    result = probe(X[:600], y[:600], groups=groups, test=(X[600:], y[600:], groups), **FIXED)
    assert (result.verdict.code, codes(result)["shared_groups"].severity) == ("accessible", "info")


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, np.sign], ids=["dense", "sparse", "bits"])
def test_copies_of_noise_never_cross_a_split(form):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X, y, drawn = rng.normal(size=(40, 30)), np.arange(40) % 2, rng.integers(0, 40, 80)
        result = probe(form(X[drawn]), y[drawn], test_size=0.4 if seed % 2 else None, **FIXED)
        assert (result.verdict.code, result.overlap) == ("no_evidence", None)
        assert "repeated_rows" in codes(result)
        assert (result.protocol.grouped, result.test.groups) == (False, None)


@pytest.mark.parametrize(("bits", "relabelled"), [(10, 0), (16, 0.1)])
def test_copies_of_coarse_rows_support_no_claim(bits, relabelled):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X, drawn = rng.integers(0, 2, (40, bits)) * 1.0, rng.integers(0, 40, 240)
        result = probe(X[drawn], drawn % 2 ^ (rng.random(240) < relabelled), **FIXED)
        assert (result.verdict.code, result.overlap) == ("no_evidence", None)


def test_copies_can_be_declared_separate_observations():
    X, y = planted(40, 60, strength=0)
    result = probe(np.tile(X, (4, 1)), np.tile(y, 4), independent_rows=True, **FIXED)
    assert (result.verdict.code, result.overlap.rows > 150) == ("accessible", True)


@pytest.mark.parametrize("width", [1, 20])
def test_a_repeated_test_row_counts_once(width):
    X, y = planted(210, width, strength=9)
    once, often = (
        probe(X[10:], y[10:], test=(np.repeat(X[:10], count, 0), np.repeat(y[:10], count)), **FIXED)
        for count in (1, 20)
    )
    assert once.test.accuracy == often.test.accuracy == 1
    assert once.verdict.code == often.verdict.code == "no_evidence"
    assert often.test.interval[0] <= once.test.interval[0]


def test_test_rows_that_copy_training_rows_are_no_evidence():
    X, y = planted(260, 300, strength=0)
    result = probe(X[:200], y[:200], test=(X[60:], y[60:]), **FIXED)
    assert result.test.accuracy > 0.8
    assert result.verdict.code == "no_evidence"


def test_groups_that_share_a_copy_stay_together_unless_that_chains_them_all():
    (X, y), groups = planted(600, 10), np.arange(600) // 3
    doubled = probe(np.tile(X[:300], (2, 1)), np.tile(y[:300], 2), groups=groups, test_size=0.3, **FIXED)
    assert doubled.overlap is None
    X[::3], y[::3] = X[0], y[0]  # as when every sentence starts with one word
    chained = probe(X, y, groups=groups, test_size=0.3, **FIXED)
    assert (chained.test.groups, chained.overlap.rows, chained.verdict.code) == (60, 60, "accessible")


@pytest.mark.parametrize("noise", [0, 0.2])
@pytest.mark.parametrize(
    "features",
    [
        lambda level: np.eye(12)[level],
        lambda level: (level[:, None] - 5.5) / 3.452,
        lambda level: np.column_stack([level >= 6, level % 2, level % 3]) * 1.0,
    ],
    ids=["one-hot", "one column", "three columns"],
)
def test_coarse_features_that_coincide_are_not_copies(features, noise):
    rng = np.random.default_rng(0)
    level = rng.integers(0, 12, 1200)
    result = probe(features(level), (level >= 6) ^ (rng.random(1200) < noise), **FIXED)
    assert (result.verdict.code, result.protocol.evaluation) == ("accessible", "split")
    assert "repeated_rows" not in codes(result)
    assert "Equal rows count as separate observations." in result.verdict.evidence


def test_permutations_move_labels_among_copies_that_disagree():
    X, y = planted(150, 4)
    result = probe(np.vstack([X, X[:9]]), np.r_[y, 1 - y[:9]], permutations=19, **FIXED)
    assert result.permutation.p_value == 1 / 20


def test_the_other_representation_is_scored_on_the_same_rows_despite_copies():
    X, y = planted(100, 4)
    X, y = np.tile(X, (2, 1)), np.tile(y, 2)
    jittered = X + 1e-9 * np.random.default_rng(0).normal(size=X.shape)
    assert probe(X, y, versus=jittered, test_size=0.3, **FIXED).versus.difference.value == 0


@pytest.mark.parametrize("groups", [UNEVEN, np.repeat(np.arange(60), 200 // np.arange(1, 61))])
@pytest.mark.parametrize("truth", [0.5, 0.8])
def test_intervals_cover_with_groups_of_very_different_sizes(groups, truth):
    right = np.random.default_rng(0).random((400, groups.max() + 1)) < truth
    assert np.mean([covers(proportion(one[groups], groups).interval, truth) for one in right]) >= 0.93


def test_uneven_groups_are_named_and_do_not_hide_a_signal():
    X, y = planted(554, 4)
    test = (X[300:], y[300:], 100 + UNEVEN)
    result = probe(X[:300], y[:300], groups=np.arange(300) // 3, test=test, **FIXED)
    assert codes(result)["uneven_groups"].evidence["largest_share"] == pytest.approx(150 / 254)
    assert result.verdict.code == "accessible"
    assert "uneven_groups" not in codes(probe(X, y, groups=np.arange(554) // 20, **FIXED))


def test_heavy_tails_widen_the_interval_of_r2_and_are_named():
    rng = np.random.default_rng(0)
    signal, noise = 2 * rng.normal(size=(600, 200)), rng.lognormal(size=(600, 200)) - np.exp(0.5)
    truth = 4 / (4 + np.e * (np.e - 1))
    found = (metrics.r_squared(one + errors, one) for one, errors in zip(signal, noise, strict=True))
    assert np.mean([covers(metrics.r_squared_interval(one, Sampling()), truth) for one in found]) >= 0.93
    X = rng.normal(size=(1000, 3))
    for errors, is_named in ((rng.lognormal(size=1000), True), (rng.normal(size=1000), False)):
        result = probe(X, 2 * X[:, 0] + errors, loss="squared", **FIXED)
        assert ("heavy_tails" in codes(result)) == is_named
        assert result.verdict.code != "no_evidence"


@pytest.mark.parametrize(("loss", "n_classes"), [("logistic", 2), ("logistic", 4), ("squared", 2)])
def test_a_score_far_below_chance_is_a_finding(loss, n_classes):
    X, y = planted(400, 5, n_classes=n_classes, strength=3)
    opposite = (X[200:], (y[200:] + 1) % n_classes)
    result = probe(X[:200], y[:200], test=opposite, loss=loss, **FIXED)
    assert (result.verdict.code, "reversed" in codes(result)) == ("no_evidence", True)
    assert "worse than chance" in result.verdict.headline
    assert "might find it" not in result.verdict.limits
    moved = probe(X[:200], y[:200], transfer={"flipped": opposite}, loss=loss, **FIXED)
    assert "'flipped'" in codes(moved)["reversed"].message


def test_contrast_pairs_on_both_sides_of_a_fold_are_reversed_and_a_shift_between_folds_is_not():
    rng = np.random.default_rng(0)
    X = np.repeat(rng.normal(size=(60, 200)), 2, axis=0) + 0.1 * rng.normal(size=(120, 200))
    assert "reversed" in codes(probe(X, np.arange(120) % 2, **FIXED))
    # Each fold's mean is opposite to that of the rows that train for it.
    groups = np.arange(1000) // 25
    y = rng.normal(size=40)[groups]
    blind = probe(rng.normal(size=(1000, 2)), y, groups=groups, loss="squared", **{**FIXED, "C": 1e-9})
    assert blind.test.pearson < 0
    assert "reversed" not in codes(blind)


def test_mteb_takes_its_tasks_count_and_shows_it():
    X, y = planted(400, 5, n_classes=3)
    result = probe(X[:300], y[:300], test=(X[300:], y[300:]), preset="mteb", samples_per_label=16, **QUICK)
    assert (result.protocol.samples_per_label, result.protocol.train_rows) == (16, 48)
    assert "at most 16 a class" in result.protocol.description
    with pytest.raises(InputError, match="only with preset='mteb'"):
        probe(X, y, samples_per_label=16)


def test_copies_of_few_yes_or_no_rows_support_no_claim():
    claims = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X, y = np.sign(rng.normal(size=(40, 8))), rng.permutation(40) < 20
        claims += probe(X.repeat(6, axis=0), y.repeat(6), **FIXED).verdict.code != "no_evidence"
    assert claims <= 1


def test_a_high_auroc_of_few_groups_is_covered():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(40), 5)
    labels, truth, held = groups % 2, special.ndtr(3 / np.sqrt(2 * 1.09)), 0
    for _ in range(400):
        scores = rng.normal(size=40)[groups] + 0.3 * rng.normal(size=200) + 3 * labels
        area, _ = metrics.auroc(labels, np.column_stack([-scores, scores]))
        held += covers(Sampling(groups).interval(area), truth)
    assert held >= 0.93 * 400


@pytest.mark.parametrize("share", [0.002, 0.005, 0.017, 0.995])
def test_a_recall_near_an_end_is_covered(share):
    intervals = (Sampling().rare_proportion(np.arange(30) < hits).interval for hits in range(31))
    assert stats.binom.pmf(np.arange(31), 30, share) @ [covers(each, share) for each in intervals] >= 0.93

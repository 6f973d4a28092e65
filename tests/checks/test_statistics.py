"""The inspector's figures, against their definitions."""

import json

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from scipy.stats import entropy, f_oneway
from support.inspecting import assert_same, gaussian

from linlens import inspect


def correlated(n, d, seed=0):
    return gaussian(n, d, seed=seed) * np.arange(1, d + 1) ** -0.5 + 0.3


def participation_ratio(X):
    values = np.linalg.svd(X - X.mean(axis=0), compute_uv=False) ** 2
    return values.sum() ** 2 / (values**2).sum()


def test_every_figure_matches_its_definition():
    X = correlated(300, 40)
    found = inspect(X).statistics
    norms, singular = np.linalg.norm(X, axis=1), np.linalg.svd(X, compute_uv=False)
    assert [found.norms.minimum, found.norms.p05, found.norms.median, found.norms.maximum] == pytest.approx(
        np.quantile(norms, [0, 0.05, 0.5, 1])
    )
    assert found.scales.deviations == pytest.approx(X.std(axis=0))
    assert found.scales.widest == 0
    assert found.scales.ratio == pytest.approx(X.std(axis=0).max() / np.sort(X.std(axis=0))[19])
    assert found.cosines.mean == pytest.approx(1 - pdist(X, "cosine").mean())
    assert found.cosines.maximum == pytest.approx(1 - pdist(X, "cosine").min())
    assert found.centred_cosines.p95 == pytest.approx(np.quantile(1 - pdist(X - X.mean(0), "cosine"), 0.95))
    assert found.cosines.histogram.counts.sum() == 300 * 299 // 2
    assert found.norms.histogram.counts.tolist() == np.histogram(norms, 50)[0].tolist()
    assert found.spectrum.eigenvalues == pytest.approx(np.linalg.eigvalsh(np.cov(X.T, bias=True))[::-1])
    assert found.spectrum.participation_ratio == pytest.approx(participation_ratio(X))
    assert found.spectrum.isoscore == pytest.approx((participation_ratio(X) - 1) / 39)
    assert found.spectrum.rankme == pytest.approx(np.exp(entropy(singular)))


def test_class_separation_is_the_between_class_share():
    y = np.repeat(["a", "b", "c"], [50, 100, 150])
    x = gaussian(300) + (y == "b")
    classes = inspect(x[:, None], y).statistics.classes
    F = f_oneway(*(x[y == label] for label in "abc")).statistic
    assert (classes.labels, classes.sizes, classes.majority_share) == (("c", "b", "a"), (150, 100, 50), 0.5)
    assert classes.separation == pytest.approx(2 * F / (2 * F + 297))
    assert classes.chance_separation == pytest.approx(2 / 299)


def test_cosines_come_from_all_the_rows_and_not_the_first():
    X = gaussian(20_000, 16)
    X[:5000] += 30
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    means = [inspect(X, seed=seed).statistics.cosines.mean for seed in (0, 0, 1)]
    assert means == pytest.approx([np.sum(unit.mean(axis=0) ** 2)] * 3, abs=0.03)
    assert means[0] == means[1] != means[2]


def test_the_order_of_the_rows_changes_nothing():
    X = correlated(3000, 20)
    assert_same(inspect(X).to_dict(), inspect(X[::-1]).to_dict())


def test_a_large_offset_costs_no_digits():
    X = np.round(gaussian(40_000, 60) * 1024) / 1024
    plain, far = inspect(X).statistics, inspect(X + 1e9).statistics
    # A mean near 1e9 cannot be held more finely than this. Uncentred squares would be off by about 100.
    spacing = np.spacing(1e9)
    assert far.scales.deviations == pytest.approx(plain.scales.deviations, abs=spacing)
    assert far.spectrum.eigenvalues == pytest.approx(plain.spectrum.eigenvalues, abs=2 * spacing)


def test_very_wide_data_gets_a_sketch_and_says_so():
    X = correlated(2000, 2100).astype(np.float32)
    inspection = inspect(X)
    spectrum, centred = inspection.statistics.spectrum, X - X.mean(axis=0)
    gram = centred @ centred.T
    assert (spectrum.method, spectrum.rows) == ("sketched", 1024)
    assert "sketched" in inspection.notes[0]
    assert spectrum.participation_ratio == pytest.approx(np.trace(gram) ** 2 / np.sum(gram**2), rel=0.1)


def test_a_few_wide_rows_have_an_exact_spectrum():
    X = correlated(60, 5000)
    inspection = inspect(X)
    spectrum = inspection.statistics.spectrum
    assert (spectrum.method, inspection.notes) == ("exact", ())
    assert spectrum.participation_ratio == pytest.approx(participation_ratio(X))
    assert spectrum.rankme == pytest.approx(np.exp(entropy(np.linalg.svd(X, compute_uv=False))))
    assert len(inspection.statistics.scales.features) == 4096
    assert inspection.statistics.scales.features[0] == 0


@pytest.mark.parametrize("width", [30, 2500])
def test_sparse_rows_give_what_dense_ones_do(width):
    X = gaussian(200, width) * (gaussian(200, width, seed=1) > 0.8)
    X[:, 3] += 1e4
    X[7], X[9], X[20, 5] = 0, X[8], np.nan
    y = np.arange(200) % 3
    dense, thin = (inspect(matrix, y).to_dict() for matrix in (X, sparse.coo_matrix(X)))
    assert_same(dense, thin, tolerance=1e-4)


def test_the_record_does_not_grow_with_the_rows():
    X = gaussian(100_000, 8)
    X[::2] = 0
    inspection = inspect(X)
    assert len(json.dumps(inspection.to_dict(), allow_nan=False)) < 30_000
    assert inspection.finding("zero_rows").all_rows.tolist() == list(range(0, 100_000, 2))
    assert inspection.finding("zero_rows").row_count == 50_000

"""Published figures on real embeddings: Banking77 under all-MiniLM-L6-v2."""

import os
from pathlib import Path

import numpy as np
import pytest
from support.inspecting import from_benchmarks

from linlens import LogisticRegression, probe, review

PARTS = ("banking77_train", "banking77_test")


@pytest.fixture(scope="module")
def banking77(request):
    """From the files in LINLENS_FEATURES, or else embedded here by the recipes that make those files."""
    if folder := os.environ.get("LINLENS_FEATURES"):
        train, test = (np.load(Path(folder) / f"{part}.npz") for part in PARTS)
    else:
        data, features = request.getfixturevalue("data"), from_benchmarks("features")
        # In CI a model that cannot be downloaded is a failure: a skip would leave the figures unchecked.
        if not os.environ.get("CI"):
            pytest.importorskip("support.tiny_models").pretrained(features.MINILM)
        train, test = (features.RECIPES[part](data) for part in PARTS)
    return {"X": train["X"], "y": train["y"], "test": (test["X"], test["y"])}


def test_mtebs_protocol_gives_the_published_score(banking77):
    """MTEB published 0.80042 with an inexact solver. The exact optimum gives 0.80062."""
    result = probe(**banking77, preset="mteb", controls=False)
    assert result.test.accuracy == pytest.approx(0.80062, abs=0.0003)


def test_logistic_regression_on_all_training_rows(banking77):
    model = LogisticRegression(C=10).fit(banking77["X"], banking77["y"])
    assert model.score(*banking77["test"]) == pytest.approx(0.931, abs=0.001)


def test_the_default_probe_on_banking77(banking77):
    result = probe(**banking77)
    assert result.test.accuracy >= 0.92
    assert result.certificate.status == "certified"


@pytest.mark.parametrize("seed", [0, 2])
def test_many_classes_do_not_get_a_c_that_memorises_the_wrong_labels(banking77, seed):
    X, y = banking77["X"], banking77["y"]
    given, rng = np.unique(y, return_inverse=True)[1], np.random.default_rng(seed)
    wrong = rng.choice(len(given), 500, replace=False)
    given[wrong] = (given[wrong] + rng.integers(1, 77, 500)) % 77
    result = review(X, given)
    assert result.C < 50
    assert 2 * len(np.intersect1d(result.flagged, wrong)) / (len(result.flagged) + 500) >= 0.9

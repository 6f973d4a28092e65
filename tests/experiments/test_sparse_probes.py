"""k-sparse probes: what is chosen, on which rows, and what is claimed."""

import json

import numpy as np
import pytest
from scipy import sparse
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.preprocessing import StandardScaler

import linlens
from linlens import InputError

QUICK = {"inspect": False, "controls": False, "C": 1.0, "scale": "standard"}


def planted(rows=1200, width=30, seed=0):
    """Coordinate 7 carries most of the label, and 3 the rest. 8 is nearly a copy of 7."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, width))
    y = (2 * X[:, 7] - X[:, 3] + 0.3 * rng.normal(size=rows) > 0).astype(int)
    X[:, 8] = X[:, 7] + 0.5 * rng.normal(size=rows)
    return X, y


def test_the_planted_coordinates_are_found_and_a_redundant_one_is_passed_over():
    X, y = planted()
    result = linlens.probe(X, y, k=[2, 1], inspect=False, controls=False)
    one, two = result.sparse
    assert (one.k, one.features, two.k, two.features) == (1, (7,), 2, (7, 3))
    assert two.chosen_by == (1.0, 1.0)
    assert two.interval[0] < two.score < two.interval[1]
    assert two.score > 0.93 > one.score > 0.8 > two.random
    assert two.over_random.interval[0] > 0 > one.over_full.interval[1]
    assert two.score - two.over_full.value == pytest.approx(result.test.score)
    assert (
        one.conclusion.startswith("This coordinate suffices")
        and "all coordinates does better" in one.conclusion
    )
    assert two.certificate.converged


def test_units_offsets_and_storage_change_nothing():
    X, y = planted()
    rng = np.random.default_rng(1)
    rescaled = (X + 1e3 * rng.normal(size=30)) * 10 ** rng.uniform(-5, 5, 30)
    plain, *others = (
        linlens.probe(one, y, k=[1, 5], **QUICK).sparse for one in (X, rescaled, sparse.csr_array(X))
    )
    for other in others:
        assert [(one.features, one.score) for one in other] == [(one.features, one.score) for one in plain]


@pytest.mark.parametrize("scoring", ["auroc", "log_loss"])
def test_the_score_is_that_of_scikit_learn_on_those_coordinates(scoring):
    (X, y), (test_X, test_y) = planted(), planted(400, seed=1)
    (found,) = linlens.probe(X, y, test=(test_X, test_y), k=3, scoring=scoring, **QUICK).sparse
    scaler = StandardScaler().fit(X[:, found.features])
    theirs = LogisticRegression(tol=1e-10).fit(scaler.transform(X[:, found.features]), y)
    chances = theirs.predict_proba(scaler.transform(test_X[:, found.features]))[:, 1]
    assert found.metric == scoring
    assert found.score == pytest.approx(
        {"auroc": roc_auc_score, "log_loss": log_loss}[scoring](test_y, chances), abs=1e-4
    )
    assert found.auroc == pytest.approx(roc_auc_score(test_y, chances), abs=1e-4)
    assert "random" not in found.conclusion


def test_a_number_gets_least_squares_forward_selection():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 10)) @ (np.eye(10) + 0.5 * rng.normal(size=(10, 10)))
    y = X @ rng.normal(size=10) + rng.normal(size=300)
    result = linlens.probe(X, y, test=(X[:50] + 0.01, y[:50]), loss="squared", k=[1, 2, 4], **QUICK)
    everything = [(np.arange(300), np.arange(300))]
    for found in result.sparse:
        theirs = SequentialFeatureSelector(LinearRegression(), n_features_to_select=found.k, cv=everything)
        assert sorted(found.features) == theirs.fit(X, y).get_support(indices=True).tolist()


def test_each_of_many_classes_gets_its_coordinate():
    rng = np.random.default_rng(0)
    y, X = rng.integers(4, size=1200), rng.normal(size=(1200, 25))
    X[:, [20, 5, 11]] += 4 * (y[:, None] == [1, 2, 3])
    (found,) = linlens.probe(X, y, k=3, **QUICK).sparse
    assert sorted(found.features) == [5, 11, 20]
    assert found.score > 0.9


@pytest.mark.parametrize("rows", [200, 1000])
def test_noise_scores_at_chance_since_held_out_rows_have_no_say(rows):
    """Choosing these 16 before the split scores about 0.7."""
    rng = np.random.default_rng(0)
    (found,) = linlens.probe(rng.normal(size=(rows, 1000)), rng.integers(2, size=rows), k=16, **QUICK).sparse
    assert found.interval[0] < 0.5 < found.interval[1]
    assert found.verdict == "no_evidence"
    assert "does not show that no set of 16" in found.conclusion


def test_where_all_coordinates_carry_the_label_alike_the_chosen_seldom_beat_random_ones():
    """One run in 40 should, so 3 of 20 would happen about once in 75 tries."""
    said = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        y = rng.integers(2, size=1000)
        said.append(
            linlens.probe(rng.normal(size=(1000, 12)) + y[:, None], y, k=4, **QUICK).sparse[0].conclusion
        )
    assert all("suffice" in one for one in said)
    assert sum("4 random coordinates do about as well" in one for one in said) >= 18


def test_the_search_ends_where_no_coordinate_adds_a_direction():
    X, y = planted()
    X = np.column_stack([X[:, 7], np.ones(len(X)), 3 * X[:, 7], X[:, 3]])
    (found,) = linlens.probe(X, y, k=4, **QUICK).sparse
    assert (found.k, found.features) == (4, (0, 3))


def test_the_report_shows_the_held_out_rows_that_excite_a_coordinate_as_text(tmp_path):
    X, y = planted()
    X[:, 7] = np.maximum(X[:, 7] - 0.1, 0) + 3 * y
    X[y == 0, 7] = 0
    texts, names = [f"<b>row {row}</b>" for row in range(len(X))], [f"n{j}" for j in range(30)]
    result = linlens.probe(X, y, k=1, texts=texts, feature_names=names, **QUICK)
    (chosen,), held = result.sparse[0].added, result.predictions.rows
    assert (chosen.name, chosen.lowest) == ("n7", ())
    assert [row.row for row in chosen.highest] == held[np.argsort(-X[held, 7])[:5]].tolist()
    page = result.to_html(tmp_path / "page.html").read_text()
    assert f"&lt;b&gt;row {chosen.highest[0].row}&lt;/b&gt;" in page and "<b>row" not in page
    assert "n7" in str(result)
    assert json.loads(json.dumps(result.to_dict()))["sparse"][0]["features"] == [7]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"k": 0}, "k is 0"),
        ({"k": 1.5}, "k is 1.5"),
        ({"k": []}, "k is"),
        ({"k": 31}, "from 1 to 30"),
        ({"k": 1, "degree": 2}, "degree"),
    ],
)
def test_a_bad_k_is_refused(options, said):
    with pytest.raises(InputError, match=said):
        linlens.probe(*planted(50), **options)

"""Left-out scores and influences against real refits, and flags against labels that were changed."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score

import linlens
from linlens.cli import main

FIXED = {"C": 1.0, "scale": "none"}


def clouds(rows, features, classes, apart=1.0, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    return rng.normal(size=(rows, features)) + apart * rng.normal(size=(classes, features))[y], y


def changed(y, share, step=None, seed=1):
    rng, classes = np.random.default_rng(seed), y.max() + 1
    wrong = rng.random(len(y)) < share
    return np.where(
        wrong, (y + rng.integers(1, classes, len(y))) % classes if step is None else step(y), y
    ), wrong


def refitted(X, y, kept):
    return LogisticRegression(C=1.0, solver="newton-cholesky", tol=1e-10).fit(X[kept], y[kept])


def centred(scores):
    return scores - scores.mean(-1, keepdims=True) if scores.ndim == 2 else scores


def errors_against_refits(result, X, y, blocks):
    """The mean error of the left-out scores, and that of the fit on all rows."""
    rows = np.flatnonzero(blocks < 20)
    truth, plain = np.empty_like(result.scores), refitted(X, y, slice(None)).decision_function(X)
    for block in range(20):
        truth[blocks == block] = refitted(X, y, blocks != block).decision_function(X[blocks == block])
    return (abs(centred(each[rows] - truth[rows])).mean() for each in (result.scores, plain))


@pytest.mark.parametrize(
    ("shape", "size", "method", "share"),
    [
        ((200, 20, 2), 1, "step", 0.03),
        ((240, 15, 4), 1, "step", 0.05),
        ((400, 20, 2), 5, "step", 0.05),
        ((400, 12, 3), 4, "step", 0.05),
        ((120, 300, 2), 1, "step", 0.1),
        ((60, 10, 2), 3, "step", 0.25),
    ],
)
def test_left_out_scores_are_those_of_refits(shape, size, method, share):
    X, y = clouds(*shape, apart=1.3 / shape[1] ** 0.5)
    blocks = np.arange(len(y)) // size
    result = linlens.review(X, y, groups=blocks if size > 1 else None, **FIXED)
    ours, uncorrected = errors_against_refits(result, X, y, blocks)
    assert result.method == method and result.certificate.converged and ours < share * uncorrected


def test_a_hessian_for_each_class_takes_most_of_the_error(monkeypatch):
    monkeypatch.setattr("linlens.experiments.review.left_out.LARGEST_SIDE", 100)
    X, y = clouds(600, 30, 10, apart=0.35)
    result = linlens.review(X, y, **FIXED)
    ours, uncorrected = errors_against_refits(result, X, y, np.arange(len(y)))
    assert result.method == "step_per_class" and ours < 0.4 * uncorrected


def test_large_groups_are_refitted():
    X, y = clouds(200, 5, 3, apart=0.5)
    groups = np.arange(200) // 10
    result = linlens.review(X, y, groups=groups // 2, **FIXED)
    expected = refitted(X, y, groups > 1).decision_function(X[:20])
    assert result.method == "refits"
    np.testing.assert_allclose(centred(result.scores[:20]), expected, atol=1e-3)


def test_copies_of_a_wrong_label_do_not_vouch_for_each_other():
    X, y = clouds(300, 60, 2, apart=0.4)
    y[0] = 1 - y[0]
    X, y = np.vstack([X, X[[0] * 5]]), np.append(y, [y[0]] * 5)
    copies, result = [0, *range(300, 305)], linlens.review(X, y, **FIXED)
    truth = refitted(X, y, slice(1, 300)).predict(X[:1])[0]
    assert result.blocks == 300 and set(result.ranking[:6]) == set(copies)
    assert list(result.suggested[copies]) == [truth] * 6 and truth != y[0]


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_changed_labels_are_found_counted_and_put_right(store):
    X, y = clouds(2000, 30, 8, apart=0.8)
    names, (given, wrong) = np.array(list("abcdefgh")), changed(y, 0.05)
    result = linlens.review(store(X), names[given])
    flagged = np.isin(np.arange(len(y)), result.flagged)
    assert average_precision_score(wrong, result.doubt) > 0.95 and f1_score(wrong, flagged) > 0.9
    assert result.noise_rate == pytest.approx(wrong.mean(), abs=0.01)
    assert np.mean(result.suggested[flagged] == names[y[flagged]]) > 0.9


def test_mistakes_between_similar_classes_are_counted():
    rng, y = np.random.default_rng(0), np.arange(4000) % 10
    centres = np.repeat(3 * rng.normal(size=(5, 20)), 2, axis=0) + 0.6 * rng.normal(size=(10, 20))
    given, wrong = changed(y, 0.08, step=lambda y: y ^ 1)
    result = linlens.review(centres[y] + rng.normal(size=(4000, 20)), given)
    assert result.noise_rate == pytest.approx(wrong.mean(), abs=0.025)
    assert result.mistakes["uniform"] < 0.1 and wrong[result.flagged].mean() > 0.75


def test_honest_doubt_is_seldom_called_a_mistake():
    def flags(seed):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(500, 4))
        return len(linlens.review(X, rng.random(500) < special.expit(3 * X[:, 0])).flagged)

    assert np.count_nonzero([flags(seed) for seed in range(20)]) <= 1


def test_noise_and_a_lone_label_are_findings():
    X, y = clouds(200, 5, 2, apart=0.0)
    result = linlens.review(X, np.where(np.arange(200) == 7, "typo", y.astype(str)))
    assert {"weak_features", "lone_classes"} <= {finding.code for finding in result.findings}
    assert not len(result.flagged)


@pytest.mark.parametrize("classes", [2, 3])
def test_an_influence_is_the_change_that_a_refit_makes(classes):
    X, y = clouds(150, 8, classes, apart=0.5)
    x = X[:7].mean(0)
    found = linlens.review(X, y, texts=[f"t{row}" for row in range(150)], **FIXED).influence_on(x, top=5)

    def lead(kept):
        logs = refitted(X, y, kept).predict_log_proba(x[None])[0]
        return logs[found.prediction] - logs[found.rival]

    effects = lead(slice(None)) - np.array([lead(np.arange(150) != row) for row in range(150)])
    assert found.lead == pytest.approx(lead(slice(None)), abs=1e-4)
    # One Newton step falls short of the largest moves, which so few rows make large.
    assert np.linalg.norm(found.effects - effects) < 0.15 * np.linalg.norm(effects)
    assert abs(effects[found.rows]).sum() > 0.97 * np.sort(abs(effects))[-5:].sum()  # near ties may swap
    assert found[0].text == f"t{found[0].row}"


def test_the_command_writes_each_row_under_its_own_number_and_its_text_as_text(tmp_path, capsys):
    X, y = clouds(300, 6, 3, apart=2.5)
    y[[40, 200]] = (y[[40, 200]] + 1) % 3
    table = pd.DataFrame(X, columns=list("abcdef")).assign(y=y, note=[f"=<b>{row}" for row in range(300)])
    table.loc[5, "a"] = np.nan
    table.to_csv(tmp_path / "rows.csv", index=False)
    words = f"review {tmp_path}/rows.csv --label y --text note --missing drop --json"
    assert main([*words.split(), "-o", f"{tmp_path}/out.csv", "--html", f"{tmp_path}/out.html"]) == 0
    said, out = json.loads(capsys.readouterr().out), pd.read_csv(tmp_path / "out.csv")
    assert said["flagged"] == [40, 200] and len(said["doubt"]) == 300 and said["doubt"][5] is None
    assert set(out.row[:2]) == {40, 200} and list(out.text) == [f"'=<b>{row}" for row in out.row]
    assert list(out.suggested[:2]) == list(out.row[:2] % 3) and out.doubt.is_monotonic_decreasing
    page = (tmp_path / "out.html").read_text(encoding="utf-8")
    assert "=&lt;b&gt;40" in page and "=<b>" not in page


def test_what_cannot_be_reviewed_is_named():
    X, y = clouds(60, 3, 2)
    with pytest.raises(linlens.InputError, match="two classes with at least two each"):
        linlens.review(X, y, groups=y)
    with pytest.raises(linlens.InputError, match="expected one"):
        linlens.review(X, y).influence_on(X[:2])


def test_a_few_plain_mistakes_among_well_separated_classes_are_flagged():
    found = 0
    for seed in range(8):
        X, y = clouds(200, 10, 2, apart=0.0, seed=seed)
        X[:, 0] += 8 * y
        assert not len(linlens.review(X, y).flagged)
        flagged = linlens.review(X, np.where(np.arange(200) < 3, 1 - y, y)).flagged
        assert set(flagged) <= {0, 1, 2}
        found += len(flagged)
    assert found >= 0.85 * 24

"""One rule for labels, wherever they enter: nothing is merged or accepted in silence."""

import numpy as np
import pytest

import linlens
from linlens import Accumulator, Hyperplane, InputError, LogisticRegression
from linlens.cli import main

X = np.random.default_rng(0).normal(size=(60, 2))
SIDE = (X[:, 0] > 0).astype(int)
QUICK = {"C": 1, "inspect": False, "controls": False}
DOORS = {
    "fit": lambda y: LogisticRegression().fit(X, y),
    "cross-validation": lambda y: linlens.LinearSVMCV([1.0], cv=2).fit(X, y),
    "score": lambda y: LogisticRegression().fit(X, SIDE).score(X, y),
    "margins": lambda y: Hyperplane(np.eye(3, 2)).margins(X, y),
    "probe": lambda y: linlens.probe(X, y, **QUICK),
    "test set": lambda y: linlens.probe(X, SIDE, test=(X, y), **QUICK),
    "groups": lambda y: linlens.probe(X, SIDE, groups=y, **QUICK),
    "inspect": lambda y: linlens.inspect(X, y),
    "accumulator": lambda y: Accumulator().update(X, y),
}


@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1, "1", "a"] * 20, "mixes labels of types int, str"),
        (("a", b"a", "b") * 20, "mixes labels of types bytes, str"),
        (np.array([1, "1", "a"] * 20, object), "mixes labels of types int, str"),
        ([0.0, 1.0, np.inf] * 20, "missing at row 2"),
        (np.array([0, 1, -np.inf] * 20, object), "missing at row 2"),
        (["a", "b", np.nan] * 20, "missing at row 2"),
        ([0, 1, None] * 20, "missing at row 2"),
        (np.ma.masked_equal([0, 1, 2] * 20, 2), "missing at row 2"),
        (np.array(["2020", "2021", "NaT"] * 20, "M8[Y]"), "missing at row 2"),
        ([0, 1, 1j] * 20, "complex"),
    ],
)
def test_bad_labels_are_refused_at_every_door(labels, message, door):
    with pytest.raises(InputError, match=message):
        DOORS[door](labels)


def test_whole_numbers_that_are_one_float_stay_two_classes():
    labels = [2**63, 2**63 + 1, -1] * 20
    assert LogisticRegression().fit(X, labels).classes_.tolist() == [-1, 2**63, 2**63 + 1]
    assert linlens.inspect(X, labels).statistics.classes.count == 3


def test_batches_obey_the_rule_together():
    seen = Accumulator().update(X, SIDE)
    with pytest.raises(InputError, match="mixes labels of types int, str"):
        seen.update(X, SIDE.astype(str))
    assert seen.rows == len(X)


@pytest.mark.parametrize(("trained", "given"), [(int, str), (str, int)])
def test_text_is_never_a_number_in_silence(trained, given):
    model = LogisticRegression().fit(X, SIDE.astype(trained))
    for method in (model.score, model.margins):
        with pytest.raises(InputError, match="expected one type"):
            method(X, SIDE.astype(given))
    with pytest.warns(UserWarning, match="matched by spelling"):
        result = linlens.probe(X, SIDE.astype(trained), test=(X, SIDE.astype(given)), scale="none", **QUICK)
    assert result.test.accuracy == np.mean(model.predict(X) == SIDE.astype(trained))


def test_dates_match_across_units():
    days = np.array(["2020-01-01", "2021-01-01"], "M8[D]")[SIDE]
    model = LogisticRegression().fit(X, days)
    assert model.score(X, days.astype("M8[ns]")) == np.mean(model.predict(X) == days) > 0.9


@pytest.mark.parametrize("count", [12, 60])
def test_a_quantity_is_one_for_fit_probe_and_inspect(count):
    for refusing in (LogisticRegression().fit, linlens.probe):
        with pytest.raises(InputError, match=f"{count} distinct numbers"):
            refusing(X[:count], X[:count, 0])
    assert linlens.inspect(X[:count], X[:count, 0]).statistics.classes is None


@pytest.mark.parametrize(
    ("trained", "given", "words"), [(int, str, "matched by spelling"), (str, int, "for text")]
)
def test_the_command_says_so_too(trained, given, words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("train.npz", X=X, y=SIDE.astype(trained))
    np.savez("test.npz", X=X, y=SIDE.astype(given))
    right = int(np.sum(LogisticRegression().fit(X, SIDE).predict(X) == SIDE))
    for command in ("probe train.npz --test test.npz -C 1 --scale none -o model", "predict model test.npz"):
        assert main(command.split()) == 0
        assert words in (said := capsys.readouterr().err)
    assert f"({right} of 60 rows)" in said

"""Probes trained on each set and tested on each."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from support.tiny_models import bert, cache, reviews  # noqa: F401
from torch import nn

import linlens
from linlens.cli import main
from linlens.errors import InputError

AXES = np.eye(12)


def drawn(seed, direction=AXES[0], shift=0.0, rows=300, apart=3.0):
    y = np.arange(rows) % 2
    return np.random.default_rng(seed).normal(size=(rows, 12)) + np.outer(apart * y + shift, direction), y


def outcomes(result):
    return {pair.trained_on + pair.tested_on: pair.outcome for pair in result.pairs}


@pytest.mark.parametrize("direction", ["probe", "mean_difference"])
def test_the_matrix_has_the_areas_that_the_angles_give(direction):
    turned = (AXES[0] + AXES[1]) / np.sqrt(2)
    directions = np.array([AXES[0], turned, -AXES[0], AXES[2]])
    sets = {name: drawn(at, directions[at], rows=1500, apart=2.0) for at, name in enumerate("abcd")}
    result = linlens.transfer(sets, direction=direction)
    np.testing.assert_allclose(
        result.matrix(), special.ndtr(np.sqrt(2) * directions @ directions.T), atol=0.06
    )
    found = outcomes(result)
    assert (result.verdict.code, found["ac"], found["ad"], found["aa"]) == (
        "fails",
        "reversed",
        "fails",
        "own",
    )
    assert "reversed" in result.verdict.headline and "a to c" in result.verdict.evidence
    assert [pair.rows for pair in result.pairs[:2]] == [450, 1500]
    assert result.left_out["d"].interval[0] < 0.6 and result.left_out["c"].score < 0.4


def test_a_threshold_that_moved_is_no_failure(tmp_path):
    result = linlens.transfer({"a": drawn(0), "b": drawn(1), "<c>": drawn(2, shift=6)})
    found = outcomes(result)
    assert (result.verdict.code, found["ab"], found["a<c>"]) == ("transfers", "transfers", "threshold_moved")
    assert result.pairs[2].decisions == pytest.approx(0.5, abs=0.01) and result.pairs[2].recentred > 0.9
    assert "set anew in 4 of the 6" in result.verdict.headline and "T 0.9" in str(result)
    assert json.loads(json.dumps(result.to_dict()))["matrix"] == result.matrix().tolist()
    assert pd.DataFrame(result.table()).score.tolist() == result.matrix().ravel().tolist()
    assert "<c>" not in result.to_html(tmp_path / "page.html").read_text() and "transfer" in result.figures()


def test_unrelated_sets_seldom_transfer_even_where_most_directions_tell_the_classes_apart():
    codes = []
    for seed in range(60):
        first, second = (
            one / np.linalg.norm(one) for one in np.random.default_rng(seed).normal(size=(2, 12))
        )
        sets = {"a": drawn(seed, first, apart=8, rows=100), "b": drawn(seed + 99, second, apart=8, rows=100)}
        codes.append(linlens.transfer(sets, direction="mean_difference", seed=seed).verdict.code)
    assert codes.count("transfers") <= 3


def test_labels_that_no_probe_reads_cannot_tell():
    result = linlens.transfer({"a": drawn(0), "noise": drawn(1, apart=0)})
    assert result.verdict.code == "cannot_tell" and "does not beat chance in noise" in result.verdict.evidence


@pytest.mark.parametrize("link", ["copies", "groups"])
def test_rows_that_trained_in_one_set_are_not_tested_in_another(link):
    """Noise that a probe learns by rote would otherwise seem to transfer."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, 300)), np.arange(100) % 2
    other, groups = (X, None) if link == "copies" else (X + rng.normal(size=X.shape) / 10, np.arange(100))
    result = linlens.transfer({"a": (X, y, groups), "b": (other, y, groups)})
    assert {pair.rows for pair in (*result.pairs, *result.left_out.values())} == {30}
    assert result.matrix().max() < 0.75


def test_numbers_classes_and_sparse_features():
    def numbers(seed, slope=1, offset=0):
        X = drawn(seed, apart=0)[0]
        return X, slope * X[:, 0] + offset + X[:, 1] * np.random.default_rng(seed + 9).normal(size=300) / 4

    result = linlens.transfer({"a": numbers(0), "b": numbers(1, offset=3), "c": numbers(2, slope=-1)})
    assert (result.metric, outcomes(result)["ab"], outcomes(result)["ac"]) == (
        "r2",
        "threshold_moved",
        "reversed",
    )
    assert result.matrix()[0, 0] == pytest.approx(16 / 17, abs=0.04) and result.matrix()[0, 1] < -5
    y = np.array(["x", "y", "z"])[np.arange(300) % 3]
    sets = {
        seed: (sparse.csr_array(drawn(seed, apart=0)[0] + 3 * AXES[np.arange(300) % 3]), y) for seed in (0, 1)
    }
    assert linlens.transfer(sets).verdict.code == "transfers"


class Keep(nn.Module):
    def __init__(self, column):
        super().__init__()
        self.column = column

    def forward(self, x):
        return x * x.new_tensor(np.arange(12) >= self.column)


def test_a_probes_layer_is_chosen_without_the_set_that_tests_it():
    """Layer 0 has a shortcut that only the first set rewards. Layer 1 drops it, and would transfer."""
    net = nn.Sequential(nn.Identity(), Keep(1))
    sets = {"a": drawn(0, 2 * AXES[0] + AXES[1], apart=2), "b": drawn(1, AXES[1] - 2 * AXES[0], apart=2)}
    result = linlens.transfer({name: (X.astype("f4"), y) for name, (X, y) in sets.items()}, encoder=net)
    assert result.layers == (0, 1) and {
        pair.layer for pair in (*result.pairs, *result.left_out.values())
    } == {0}
    assert result.matrix(1).min() > 0.8 > 0.2 > result.matrix()[0, 1] and result.verdict.code == "fails"
    assert "transfer_layers" in result.figures()
    with pytest.raises(InputError, match="expected 0, 1"):
        result.matrix(2)


def test_texts_by_a_name_an_encoder_their_features_and_the_command(bert, tmp_path, capsys):  # noqa: F811
    sets = {"a": reviews(80), "b": reviews(80, seed=1)}
    result = linlens.transfer(sets, encoder=bert, layers=[1], pool="max")
    encoder = linlens.Encoder(bert, layer=1, pool="max")
    features = {name: (encoder.transform(texts), y) for name, (texts, y) in sets.items()}
    for other in (linlens.transfer(sets, encoder=encoder), linlens.transfer(features)):
        np.testing.assert_allclose(other.matrix(), result.matrix(1), atol=0.01)
    for name, (texts, y) in sets.items():
        pd.DataFrame({"text": texts, "y": y}).to_csv(tmp_path / f"{name}.csv", index=False)
        np.savez(tmp_path / f"{name}.npz", X=features[name][0], y=np.array(y))
    for suffix, flags in (
        ("csv", f"--text text --label y --encoder {bert} --layers 1 --pool max"),
        ("npz", ""),
    ):
        assert (
            main(["transfer", f"{tmp_path}/a.{suffix}", f"{tmp_path}/b.{suffix}", *flags.split(), "--json"])
            == 0
        )
        found = json.loads(capsys.readouterr().out)
        assert found["names"] == ["a", "b"]
        np.testing.assert_allclose(found["matrix"], result.matrix(), atol=0.01)


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        (None, {}, "two or more"),
        (drawn(1)[0], {}, r"expected \(X, y\)"),
        ((drawn(1)[0][:, :5], drawn(1)[1]), {}, "has 5 features; expected 12"),
        ((drawn(1)[0], np.ones(300, int)), {}, "has the labels 1; expected 0, 1"),
        ((drawn(1)[0], np.arange(300) % 3), {}, "has the labels 0, 1, 2"),
        (drawn(1, rows=8), {}, "only 4 rows"),
        ((["a", "b"], [0, 1]), {}, "Pass encoder="),
        (drawn(1), {"direction": "mean"}, "expected 'probe' or 'mean_difference'"),
        (drawn(1), {"layers": [1]}, "without an encoder"),
        (drawn(1), {"test_size": 2}, "between 0 and 1"),
    ],
)
def test_bad_input_is_refused(other, options, message):
    with pytest.raises(InputError, match=message):
        linlens.transfer({"a": drawn(0)} | ({} if other is None else {"b": other}), **options)

import json
import os
import shlex
import subprocess

import numpy as np
import polars as pl
import pytest
from support.probes import QUICK, planted

from linlens import LogisticRegression, load, probe
from linlens.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = planted(300, 4)
    np.savez("train.npz", X=X[:200], y=y[:200], word=np.arange(200) % 25)
    np.savez("test.npz", X=X[200:], y=y[200:], word=np.arange(100) % 25)
    np.savez("other.npz", X=X[:200, 2:], y=y[:200])
    np.savez("other_test.npz", X=X[200:, 2:], y=y[200:])
    np.savez("reversed.npz", X=X[199::-1], y=y[199::-1])
    lines = [f"{a},{b},{3 * a + 0.1 * b},s{row // 5}" for row, (a, b) in enumerate(X[:, 2:])]
    (tmp_path / "table.csv").write_text("\n".join(["a,b,price,shop", *lines]))

    def run(command):
        status = main(command.split())
        return status, *capsys.readouterr()

    return run


def test_the_main_job_prints_accuracy_interval_c_and_certificate(run):
    status, text, _ = run("probe train.npz --test test.npz")
    found = json.loads(run("probe train.npz --test test.npz --json")[1])
    assert (status, found["schema"], found["rows"], found["features"]) == (0, 1, 200, 4)
    for figure in (found["test"]["accuracy"], *found["test"]["interval"]):
        assert f"{figure:.3f}" in text
    assert "certified" in text
    assert len(text.splitlines()) <= 24
    assert found["reproduce"]["call"] == "linlens probe train.npz --test test.npz --json"


def test_the_saved_model_repeats_the_score(run, tmp_path):
    _, text, _ = run(
        "probe train.npz --test test.npz --degree 1,2 -C 0.1,1 --json -o m.safetensors --html r.html"
    )
    found, test = json.loads(text), np.load("test.npz")
    assert [one["degree"] for one in found["candidates"]] == [1, 2]
    assert load("m.safetensors").score(test["X"], test["y"]) == found["test"]["accuracy"]
    assert "linearly accessible" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_every_control_on_request(run):
    _, text, _ = run(
        "probe train.npz --test test.npz -C 1 --permutations 99 --control-task word --code-length "
        "--learning-curve --transfer train.npz --versus other.npz --versus-test other_test.npz --json"
    )
    found = json.loads(text)
    assert found["permutation"]["p_value"] == 0.01
    assert min(found["selectivity"]["value"], found["versus"]["difference"]["value"]) > 0.2
    assert found["code_length"]["compression"] > 1.5
    assert found["transfer"][0]["score"] == found["train_score"] == found["learning_curve"][-1]["train_score"]


def test_a_numeric_column_needs_the_squared_loss(run):
    status, _, errors = run("probe table.csv --label price --groups shop")
    assert status == 2
    assert "--loss squared" in errors
    status, text, _ = run(
        "probe table.csv --label price --groups shop --loss squared --json -o m.safetensors"
    )
    found = json.loads(text)
    assert (status, found["test"]["groups"], found["influence"]["top"][0]["name"]) == (0, 60, "a")
    assert load("m.safetensors").predict([[1.0, 1.0]]) == pytest.approx([3.1], abs=1e-3)


@pytest.mark.parametrize("columns", [["noise", "sick", "ward"], ["noise", "ward"], ["noise"]])
def test_the_label_and_groups_of_a_versus_table_never_become_features(run, columns):
    X, y = planted(120, 3)
    table = pl.DataFrame({"signal": X[:, 0], "noise": X[:, 2], "sick": y, "ward": np.arange(120) // 4})
    table.drop("noise").write_csv("first.csv")
    table.select(columns).write_csv("second.csv")
    _, text, _ = run("probe first.csv --label sick --groups ward --versus second.csv -C 1 --json")
    assert json.loads(text)["versus"]["features"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--versus reversed.npz", "same order"),
        ("--test test.npz --versus other.npz", "--versus-test"),
        ("--test other.npz", "features"),
        ("--degree 1,two", "whole numbers"),
        ("--positive spam", "expected one of the labels, 0"),
        ("--class-weight 1", "expected balanced, or as in"),
        ("--class-weight 1=many", "expected balanced, or as in"),
        ("--scoring f2", "expected one of accuracy"),
        ("--false-positive-rate 0.001", "at least 999 negative rows"),
        ("--test test.npz --html test.npz", "test.npz"),
    ],
)
def test_bad_usage_ends_with_status_2(run, options, message):
    status, text, errors = run(f"probe train.npz {options}")
    assert (status, text) == (2, "")
    assert message in errors


def test_the_demo_probes_real_digits_and_writes_a_report(run, tmp_path):
    status, text, notes = run("demo --out out/demo --json")
    found = json.loads(text)
    assert (status, found["rows"], found["certificate"]["status"]) == (0, 1797, "certified")
    assert found["test"]["accuracy"] > 0.94
    assert "pixel_" in (tmp_path / "out/demo/report.html").read_text(encoding="utf-8")
    assert load("out/demo/model.safetensors").n_features_in_ == 64
    suggested = shlex.split(notes.rpartition("next, try: ")[2])
    assert b"1,797 vectors" in subprocess.check_output(suggested, env={**os.environ, "PATH": ""})


@pytest.mark.parametrize("names", [("ok", "fraud"), (7, 3), (True, False)])
def test_the_flags_for_a_rare_class_are_the_keywords_and_predict_keeps_the_threshold(run, names):
    X, codes = planted(1500, 3, n_classes=10)
    y, rare = np.array(names)[(codes == 0) * 1], names[1]
    pl.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "kind": y}).write_csv("rare.csv")
    status, text, _ = run(
        f"probe rare.csv --label kind -C 0.1,1 --scoring average-precision --positive {rare} --class-weight "
        f"{rare}=3 --false-positive-rate 0.05 --l1-ratio 0.5 --no-inspect --no-controls --json -o m.st"
    )
    options = {"scoring": "average_precision", "positive": rare, "class_weight": {rare: 3}, "l1_ratio": 0.5}
    expected, found = probe(X, y, C=[0.1, 1], false_positive_rate=0.05, **options, **QUICK), json.loads(text)
    assert (status, found["protocol"]) == (0, json.loads(json.dumps(expected.to_dict()["protocol"])))
    assert found["threshold"]["value"] == pytest.approx(expected.threshold.value, abs=1e-4)
    assert found["test"]["average_precision"] == pytest.approx(expected.test.average_precision)
    run("predict m.st rare.csv -o out.csv")
    predicted = pl.read_csv("out.csv")["prediction"].to_numpy()
    assert np.array_equal(predicted, expected.model.predict(X))


def write_with_gaps(path, X, y):
    pl.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y}).fill_nan(None).write_csv(path)


@pytest.mark.parametrize("missing", ["mean", "indicator"])
def test_only_training_rows_fill_a_missing_value(run, missing):
    X, y = planted(200, 2)
    held = probe(X, y, test_size=0.3, C=1, **QUICK).predictions.rows
    X[held, 0] += 50
    X[::4, 0] = np.nan
    write_with_gaps("gaps.csv", X, y)
    flags = f"--label y --missing {missing} --test-size 0.3 -C 1 --scale none --json"
    found = json.loads(run(f"probe gaps.csv {flags} --versus gaps.csv -o m.safetensors")[1])
    gaps, mean = np.isnan(X), np.nanmean(np.delete(X[:, 0], held))
    filled = np.column_stack([np.where(gaps, mean, X), *[gaps[:, 0]] * (missing == "indicator")])
    expected = probe(filled, y, test_size=0.3, C=1, scale="none", **QUICK)
    assert found["test"]["log_loss"] == pytest.approx(expected.test.log_loss, rel=1e-4)
    assert found["versus"]["difference"]["value"] == 0
    # The model that is kept has seen all rows, and fills in their mean.
    filled[gaps[:, 0], 0] = np.nanmean(X[:, 0])
    expected = probe(filled, y, test_size=0.3, C=1, scale="none", **QUICK)
    assert load("m.safetensors").coef_ == pytest.approx(expected.model.coef_, abs=1e-4)
    run("predict m.safetensors gaps.csv -o out.csv")
    assert pl.read_csv("out.csv")["score"].to_numpy() == pytest.approx(
        expected.model.decision_function(filled), abs=1e-2
    )


def test_each_outer_fold_fills_from_its_own_training_rows(run):
    X, y = planted(100, 2)
    X[0, 0], X[1::3, 0] = 1e3, np.nan
    write_with_gaps("gaps.csv", X, y)
    found = json.loads(run("probe gaps.csv --label y --missing mean -C 1 --scale none --json")[1])
    folds = probe(np.arange(100.0)[:, None], y, C=1, **QUICK).predictions.rows.reshape(5, 20)
    losses = []
    for held in folds:
        kept = np.delete(np.arange(100), held)
        filled = np.where(np.isnan(X), np.nanmean(X[kept, 0]), X)
        model = LogisticRegression(C=1).fit(filled[kept], y[kept])
        losses.append(-model.predict_log_proba(filled[held])[np.arange(20), y[held]])
    assert found["test"]["log_loss"] == pytest.approx(np.mean(losses), rel=1e-4)

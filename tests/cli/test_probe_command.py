import json

import numpy as np
import polars as pl
import pytest
from support.probes import planted

from linlens import load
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
        ("--test test.npz --html test.npz", "test.npz"),
    ],
)
def test_bad_usage_ends_with_status_2(run, options, message):
    status, text, errors = run(f"probe train.npz {options}")
    assert (status, text) == (2, "")
    assert message in errors


def test_the_demo_probes_real_digits_and_writes_a_report(run, tmp_path):
    status, text, _ = run("demo --out out/demo --json")
    found = json.loads(text)
    assert (status, found["rows"], found["certificate"]["status"]) == (0, 1797, "certified")
    assert found["test"]["accuracy"] > 0.94
    assert "pixel_" in (tmp_path / "out/demo/report.html").read_text(encoding="utf-8")
    assert load("out/demo/model.safetensors").n_features_in_ == 64

import json

import numpy as np
import pytest
from support.inspecting import gaussian

from linlens.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(line):
        status = main(["inspect", *line.split(), "--json"])
        out, err = capsys.readouterr()
        return status, json.loads(out) if out else err

    return command


def codes(result):
    return [finding["code"] for finding in result["findings"]]


def write_table(path, X, y, names):
    lines = [
        ",".join([*("" if np.isnan(x) else repr(x) for x in row), label])
        for row, label in zip(X.tolist(), y, strict=True)
    ]
    path.write_text("\n".join([",".join([*names, "y"]), *lines]))


def test_the_json_has_the_promised_keys(run):
    np.save("x.npy", 1e-8 * gaussian(200, 64))
    status, result = run("x.npy")
    assert (status, result["schema"], result["rows"], result["features"]) == (0, 1, 200, 64)
    assert result["statistics"]["norms"]["median"] == pytest.approx(8e-8, rel=0.05)
    assert {"code", "severity", "message", "evidence", "fix", "rows", "features"} <= result["findings"][
        0
    ].keys()


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--fail-on warning", 1),
        ("--fail-on error", 0),
        ("--fail-on warning --ignore drift,norm_collapse", 0),
        ("--fail-on warning --ignore nonsense", 2),
        ("--html x.npy", 2),
        ("--axes a,b,c", 2),
    ],
)
def test_exit_status(run, flags, status):
    np.save("x.npy", 1e-8 * gaussian(50, 8))
    assert run(f"x.npy {flags}")[0] == status


def test_the_summary_and_the_page(tmp_path, capsys, cases):
    assert main(["inspect", str(cases / "wrong_axis.npy"), "--html", str(tmp_path / "page.html")]) == 0
    out = capsys.readouterr().out
    assert out.startswith("2 vectors (1 x 2) of 2 coordinates")
    assert "axis 1" in out
    assert "wrong_axis_normalization" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_missing_value_is_reported_by_column_name(run, tmp_path):
    X = gaussian(40, 3)
    X[5, 1] = np.nan
    write_table(tmp_path / "t.csv", X, ["u", "v"] * 20, ["a", "b", "c"])
    status, result = run("t.csv --label y --fail-on error")
    assert (status, codes(result), result["findings"][0]["rows"]) == (1, ["non_finite"], [5])
    assert "'b'" in result["findings"][0]["message"]
    assert run("t.csv --label y --missing drop")[1]["rows"] == 39


def test_tokens_are_masked_or_pooled(run):
    mask = np.arange(10) < np.arange(4, 10)[:, None]
    np.savez("t.npz", X=gaussian(6, 10, 4) * mask[..., None], mask=mask)
    result = run("t.npz --axes batch,token,feature")[1]
    assert (result["description"], codes(result)) == (
        "39 vectors (6 batch x 10 token, less 21 masked) of 4 coordinates",
        [],
    )
    assert run("t.npz --pool mean --axes batch,token,feature")[1]["rows"] == 6


def test_a_second_file_is_matched_by_column_name(run, tmp_path):
    X, y = gaussian(200, 5) * [1, 2, 4, 8, 1], ["u", "v"] * 100
    write_table(tmp_path / "a.csv", X[:101], y[:101], "abcde")
    write_table(tmp_path / "b.csv", X[100:, ::-1], y[100:], "edcba")
    result = run("a.csv --label y --against b.csv")[1]
    assert (codes(result), result["findings"][0]["rows"]) == (["overlap"], [100])


def test_a_saved_model_with_preprocessing(run, capsys):
    X = gaussian(200, 4) + 3
    y = X[:, 0] + X[:, 1] > 6
    np.savez("a.npz", X=X, y=y)
    np.savez("b.npz", X=X[:, :3], y=y)
    assert main(["fit", "a.npz", "--scale", "standard", "--degree", "2", "-o", "m.safetensors"]) == 0
    capsys.readouterr()
    assert run("a.npz --model m.safetensors")[1]["statistics"]["model"]["accuracy"] > 0.95
    for line in ("b.npz --model m.safetensors", "b.npz --against a.npz"):
        status, result = run(f"{line} --fail-on error")
        assert (status, codes(result)) == (1, ["dimension_mismatch"])

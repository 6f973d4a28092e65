import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from safetensors import safe_open
from support import tiny_models
from support.tiny_models import bert, cache, gpt2  # noqa: F401

import linlens
from linlens.cli import main

# ruff: noqa: F811


@pytest.fixture
def table(tmp_path):
    texts, labels = tiny_models.reviews(80)
    pl.DataFrame({"review": texts, "mood": labels, "author": np.arange(80) // 2}).write_csv(
        tmp_path / "t.csv"
    )
    return tmp_path / "t.csv"


def run(capsys, *words):
    status = main([str(word) for word in words])
    return status, *capsys.readouterr()


def run_json(capsys, *words):
    status, out, err = run(capsys, *words, "--json")
    assert status == 0, err
    return json.loads(out)


@pytest.mark.parametrize("name", ["features.npz", "features.safetensors"])
def test_probe_reads_what_embed_writes_with_no_flags(bert, table, tmp_path, capsys, name):
    columns = ("--text", "review", "--label", "mood", "--groups", "author")
    told = run_json(
        capsys, "embed", bert, table, *columns, "--pool", "max", "--layer", "1", "-o", tmp_path / name
    )
    assert (told["rows"], told["features"], told["layer"], told["layer_name"]) == (
        80,
        16,
        1,
        "encoder.layer.0",
    )
    texts, labels = tiny_models.reviews(80)
    dataset = linlens.read(tmp_path / name)
    np.testing.assert_array_equal(dataset.X, linlens.embed(bert, texts, layer=1, pool="max"))
    assert (dataset.y.tolist(), dataset.texts) == (labels.tolist(), texts)
    probed = run_json(capsys, "probe", tmp_path / name)
    assert (probed["rows"], probed["classes"]) == (80, ["negative", "positive"])
    assert probed["protocol"]["grouped"]


def test_the_stored_layout_is_fixed(gpt2, tmp_path, capsys):
    data = tiny_models.write_conllu(tmp_path / "a.conllu", [["the", "films"], ["bad"]], [["X", "N"], ["A"]])
    for name in ("f.npz", "f.safetensors"):
        run_json(capsys, "embed", gpt2, data, "--pool", "last", "-o", tmp_path / name)
    with np.load(tmp_path / "f.npz", allow_pickle=False) as arrays:
        assert sorted(arrays) == ["X", "groups", "linlens", "text", "y"]
        assert (arrays["X"].shape, arrays["X"].dtype) == ((3, 16), np.float32)
        assert (arrays["y"].tolist(), arrays["text"].tolist()) == (["X", "N", "A"], ["the", "films", "bad"])
        assert arrays["groups"][0] == arrays["groups"][1] != arrays["groups"][2]
        made = json.loads(arrays["linlens"].item())
    assert (made["format"], made["layer"], made["pool"]) == (1, 2, "last")
    with safe_open(tmp_path / "f.safetensors", "numpy") as file:
        assert json.loads(file.metadata()["linlens"]) == made
        assert (file.get_tensor("y").tolist(), file.metadata()["y.values"]) == ([2, 1, 0], '["A", "N", "X"]')


def test_embed_needs_no_labels_and_says_what_it_cut(bert, table, tmp_path, capsys):
    words = ("embed", bert, table, "--text", "review", "--pool", "mean", "--max-length", "9")
    status, out, err = run(capsys, *words, "-o", tmp_path / "f.npz")
    cut = sum(len(text.split()) > 7 for text in tiny_models.reviews(80)[0])
    assert status == 0
    assert "80 x 16" in out
    assert f"warning: {cut} of 80 texts were cut to 9 tokens" in err
    assert "already normalised" in err


def test_sweep_of_a_table_with_a_test_set(bert, table, tmp_path, capsys):
    texts, labels = tiny_models.reviews(30, seed=1)
    pl.DataFrame({"mood": labels, "review": texts}).write_csv(tmp_path / "test.csv")
    words = ("sweep", bert, table, "--text", "review", "--label", "mood", "--test", tmp_path / "test.csv")
    result = run_json(capsys, *words, "--layers", "0,-1", "--pools", "mean,1", "--html", tmp_path / "r.html")
    assert [(cell["layer"], cell["pool"]) for cell in result["cells"]] == [
        (0, "mean"),
        (0, 1),
        (2, "mean"),
        (2, 1),
    ]
    assert result["test"]["rows"] == 30
    assert {"layer_0", "bag_of_words", "shuffled_labels"} <= set(result["controls"])
    assert "linlens sweep" in (tmp_path / "r.html").read_text()


def test_sweep_of_conllu(gpt2, tmp_path, capsys):
    data = tiny_models.write_conllu(tmp_path / "a.conllu", *tiny_models.tagged_sentences(40))
    status, out, _ = run(capsys, "sweep", gpt2, data, "--layers", "1", "--no-cache")
    assert status == 0
    assert "layer 1" in out
    assert "selectivity" in out.lower()


def test_sweep_of_images(tmp_path, capsys):
    model = tiny_models.saved_image_model(tmp_path / "resnet", "resnet")
    result = run_json(capsys, "sweep", model, tiny_models.image_folder(tmp_path / "images", 20), "--images")
    assert (result["pools"], len(result["cells"]), result["test"]["accuracy"]) == (["mean", "max"], 6, 1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--text", "review", "--pool", "mean", "-o", "f.csv"), ".npz or .safetensors"),
        (("--text", "review", "-o", "f.npz"), "--pool"),
        (("--text", "body", "--pool", "mean", "-o", "f.npz"), "body"),
        (("--images", "--pool", "mean", "-o", "f.npz"), "not a folder"),
        (("--text", "review", "--pool", "mean", "--layer", "9", "-o", "f.npz"), "layers 0 to 2"),
    ],
)
def test_bad_usage_exits_with_2_and_writes_nothing(bert, table, capsys, monkeypatch, words, message):
    monkeypatch.chdir(table.parent)
    status, out, err = run(capsys, "embed", bert, table, *words)
    assert (status, out) == (2, "")
    assert message in err
    assert not list(table.parent.glob("f.*"))


def test_without_torch_both_commands_say_what_to_install(table):
    script = (
        "import sys; sys.modules['torch'] = None; from linlens.cli import main; "
        "print(main(['embed', 'm', sys.argv[1], '--pool', 'mean', '-o', 'f.npz']), "
        "main(['sweep', 'm', sys.argv[1]]))"
    )
    done = subprocess.run([sys.executable, "-c", script, table], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["2", "2"]
    assert done.stderr.count("[torch]") == 2

"""What goes into a paper: flat tables, `--csv`, and figures with real fonts."""

import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_pdf import PdfPages
from support import reports

import linlens
from linlens.cli import main


@pytest.mark.parametrize("kind", reports.KINDS)
def test_every_table_is_flat_and_rectangular(kind):
    with pytest.raises(linlens.InputError, match="expected one of") as refusal:
        kind().table("absent")
    names = str(refusal.value).partition("one of ")[2].rstrip(".").split(", ")
    assert kind().table()
    for rows in map(kind().table, names):
        assert len({tuple(row) for row in rows}) <= 1
        assert {type(cell) for row in rows for cell in row.values()} <= {str, int, float, bool, type(None)}


def test_a_sweep_gives_its_cells_and_a_probe_its_scores():
    sweep, probe = reports.sweep(), reports.two_classes()
    columns = ["layer", "pool", "score", "interval_low", "interval_high", "certificate_status", "findings"]
    assert [[row.get(name) for name in columns] for row in sweep.table()] == [
        [c.layer, c.pool, c.score, *c.interval, "certified", ", ".join(f.code for f in c.findings) or None]
        for c in sweep.cells
    ]
    scores = pd.DataFrame(probe.table()).set_index("name")
    assert scores.score["probe"] == probe.test.score
    assert scores.advantage_interval_low["majority"] == probe.controls["majority"].advantage.interval[0]
    held_out = pd.DataFrame(probe.table("predictions"))
    assert (held_out.label == held_out.predicted).mean() == probe.test.accuracy


def test_a_review_ranks_every_row_and_several_labels_give_their_pairs():
    X = np.random.default_rng(0).normal(size=(120, 3))
    review = linlens.review(X, X[:, 0] > 0, C=1, scale="none")
    rows = pd.DataFrame(review.table())
    assert rows.row.tolist() == review.ranking.tolist()
    assert rows.doubt.tolist() == review.doubt[rows.row].tolist()
    assert rows.label.tolist() == (X[rows.row, 0] > 0).tolist()
    many = linlens.probe_many(X, {"a": X[:, 0] > 0, "b": X[:, 1] > 0}, C=1, scale="none", nested=False)
    assert [row["angles"] for row in many.table("pairs")] == many.angles.ravel().tolist()
    assert [row["label"] for row in many.table() if row["name"] == "probe"] == ["a", "b"]


def test_figures_embed_true_type_and_may_lack_titles():
    titled, bare = (reports.numeric().figures(titles=each)["controls"] for each in (True, False))
    assert titled.get_suptitle() and not bare.get_suptitle()
    for form, mark in (("pdf", b"/FontFile2"), ("eps", b"/FontType 42")):
        bare.savefig(written := io.BytesIO(), format=form)
        assert mark in written.getvalue() and b"/Type3" not in written.getvalue()
    assert matplotlib.rcParams["pdf.fonttype"] == 3
    with PdfPages(written := io.BytesIO()) as pages:  # its pages and its fonts must be of one type
        pages.savefig(bare)
    assert b"/Type3" in written.getvalue()


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    price = np.arange(40) + 0.5
    frame = pd.DataFrame({"=price": price, "size": np.sin(price), "y": np.where(price < 20, "yes", "no")})
    frame.to_csv("t.csv", index=False)


def test_a_negative_weight_speaks_for_the_first_class_and_a_default_c_is_named(table, capsys):
    assert main(["fit", "t.csv", "--label", "y"]) == 0
    shown = capsys.readouterr()
    assert "C = 1 is the default, and was not chosen" in shown.err and "linlens probe" in shown.err
    words = next(line.split() for line in shown.out.splitlines() if line.startswith("=price"))
    assert float(words[1]) < 0 and words[2:] == ["for", "no"]


def test_commands_write_their_main_table(table, capsys):
    assert main(["fit", "t.csv", "--label", "y", "-o", "model", "--csv", "weights.csv"]) == 0
    weights = pd.read_csv("weights.csv")
    assert weights.feature.tolist() == ["'=price", "size", "(intercept)"]
    assert weights.weight[:2].tolist() == pytest.approx(linlens.load("model").coef_[0], rel=1e-14)
    commands = {"probe": "interval_low", "review": "doubt", "inspect": "code", "predict model": "prediction"}
    for command, column in commands.items():
        capsys.readouterr()
        assert main(f"{command} t.csv --label y --csv -".split()) == 0
        written = capsys.readouterr().out
        assert column in pd.read_csv(io.StringIO(written)) and "None" not in written
    assert main(["fit", "t.csv", "--label", "y", "--csv", "t.csv"]) == 2
    assert main(["fit", "t.csv", "--label", "y", "--csv", "-", "--json"]) == 2

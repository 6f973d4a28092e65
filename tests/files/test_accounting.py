"""Every line and column of a text file ends as data or is named in a note."""

import json
import os
import subprocess
import sys
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from support.files import dense, noted, refusal, written

import linlens
from linlens.cli import main
from linlens.files.formats import quoting


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
@pytest.mark.parametrize("closing", [6, 12, 29])
@pytest.mark.parametrize("text_first", [True, False])
def test_stray_quotation_marks_swallow_no_rows(tmp_path, monkeypatch, separator, closing, text_first):
    monkeypatch.setattr(quoting, "_BLOCK_BYTES", 64)
    texts = [f"remark number {row}" for row in range(30)]
    texts[5], texts[closing] = '"it began well', 'and it ended badly "'
    rows = [("sentence", "label"), *((text, "ab"[row % 2]) for row, text in enumerate(texts))]
    lines = [separator.join(row if text_first else row[::-1]) for row in rows]
    data = linlens.read(written(tmp_path, "\n".join(lines)), text="sentence", label="label")
    assert (data.texts, noted(data, "quotation marks as text")) == (texts, True)


@pytest.mark.parametrize("separator", ["\t", " "])
def test_a_quotation_mark_can_be_a_word(tmp_path, separator):
    text = 'He PRON\nsaid VERB\n" PUNCT\nno INTJ\n" PUNCT\n. PUNCT\n\nIt PRON\n! PUNCT\n'.replace(
        " ", separator
    )
    data = linlens.read(written(tmp_path, text, "words"), text=0, label=1, separator=separator)
    assert data.texts == ["He", "said", '"', "no", '"', ".", "It", "!"]


def test_true_line_breaks_stay_and_doubtful_ones_name_the_flag(tmp_path):
    data = linlens.read(written(tmp_path, 'text,y\n"Well, then\nfriend",1\nno,0\n'), text=True, label="y")
    assert (data.texts, noted(data, "from line 2")) == (["Well, then\nfriend", "no"], True)
    path = written(tmp_path, 'text,y\n"one,1\ntwo",0\n"a, b",1\nc,0\n')
    assert "join lines 2 to 3" in refusal(path, text=True, label="y")
    assert len(linlens.read(path, text=True, label="y", quotes=True)) == 3


@pytest.mark.parametrize("header", ["size;colour;y\n", ""])
@pytest.mark.parametrize("separator", ";\t|")
def test_a_decimal_comma_is_no_separator(tmp_path, header, separator):
    text = header + "".join(f"{row},5;red;{'ab'[row % 2]}\n" for row in range(40))
    data = linlens.read(written(tmp_path, text.replace(";", separator)), label=-1)
    assert data.X[:, 0].tolist() == [row + 0.5 for row in range(40)]


def test_a_first_row_whose_label_comes_again_far_down_is_data(tmp_path):
    text = "".join(f"intent_{row % 250}\tplease do thing {row}\n" for row in range(750))
    first = linlens.read(written(tmp_path, text, "train.tsv"), label=0, text=1)
    assert len(first) == 750
    assert (
        len(linlens.read(written(tmp_path, "intent_1\tgo on\nintent_2\tstop\n", "test.tsv"), like=first)) == 2
    )
    assert noted(
        linlens.read(written(tmp_path, "rare\tgo\n" + text, "t.tsv"), label=0, text=1), "--no-header"
    )


@pytest.mark.parametrize("labels", [("pos", "neg"), ("1", "0")])
@pytest.mark.parametrize(
    ("old", "new", "note"),
    [
        ("", "label text\n", "for a header"),
        ("", "# made up, for a test\n", "1 remark"),
        ("film 3\n", "film 3\n\ufeff", None),
        ("film 3\n", "film\n  3\n", "from line 5"),
    ],
)
def test_untidy_label_text_lines(tmp_path, labels, old, new, note):
    text = "".join(f"{labels[row % 2]} a film {row}\n" for row in range(24))
    data = linlens.read(written(tmp_path, text.replace(old, new, 1), "lines.txt"), text=True)
    assert data.texts == [f"a film {row}" for row in range(24)]
    assert list(map(str, data.y)) == list(labels) * 12
    assert note is None or noted(data, note)


def test_a_wrapped_line_is_joined_or_named(tmp_path):
    text = "1 good\n0 slow\nbut fair\n" + "1 fine\n0 dull\n" * 3
    assert linlens.read(written(tmp_path, text, "a.txt")).texts[1] == "slow but fair"
    assert noted(
        linlens.read(written(tmp_path, text.replace("1", "pos").replace("0", "neg"), "a.txt")), "'but'"
    )


def test_a_fasttext_label_may_stand_last(tmp_path):
    data = linlens.read(written(tmp_path, "a fine film __label__pos\ndull, too __label__neg\n", "a.txt"))
    assert (data.texts, data.y.tolist()) == (["a fine film", "dull, too"], ["__label__pos", "__label__neg"])


def test_a_layered_conllu_feature(tmp_path):
    path = written(
        tmp_path, "1\tevim\tev\tNOUN\t_\tNumber=Plur|Number[psor]=Sing\t0\troot\t_\t_\n", "t.conllu"
    )
    assert [linlens.read(path, label=name).y[0] for name in ("Number[psor]", "Number")] == ["Sing", "Plur"]


def test_arff(tmp_path):
    head = "% stones\n@RELATION s\n@attribute 'dry mass' real\n@attribute grade {1,2,3}\n"
    head += "@attribute class {'a, b',c}\n"
    path = written(tmp_path, head + "@data\n0.5, 2, c % first\n?,1,'a, b'\n{0 2.5}\n", "stones")
    data = linlens.read(path, label="class", missing="mean", include="grade")
    assert (data.X.tolist(), data.y.tolist()) == ([[0.5, 2], [1.5, 1], [2.5, 1]], ["c", "a, b", "a, b"])
    assert noted(linlens.read(path, label="class", missing="mean"), "left out the category column 'grade'")
    assert "Line 7 of this ARFF" in refusal(written(tmp_path, head + "@data\n1,2\n", "s.arff"))


@pytest.mark.parametrize(
    "counter",
    [
        np.arange(40) + 1000,
        np.arange(40)[::-1],
        np.cumsum(np.arange(40) % 3 + 1),
        np.random.default_rng(0).permutation(40),
        np.arange(40) * 10,
        1.7e9 + np.random.default_rng(0).random(40) * 1e6,
        1.7e12 + np.arange(40) // 4,
        20240101 + np.arange(40) % 28,
        45000 + np.arange(40) // 4,
        np.where(np.arange(40) == 7, np.nan, np.arange(40)),
    ],
)
def test_a_column_that_counts_or_dates_the_rows_is_left_out_of_a_table(tmp_path, counter):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=40), "age": rng.integers(18, 90, 40), "sample": counter})
    frame.to_csv(tmp_path / "t.csv", index=False)
    np.save(tmp_path / "t.npy", frame.to_numpy())
    read = partial(linlens.read, tmp_path / "t.csv", missing="keep")
    assert (read().feature_names, noted(read(), "'sample'; --include")) == (["a", "age"], True)
    assert read(include="sample").feature_names == read(features="*").feature_names == list(frame)
    assert read(drop="a,age").feature_names == ["sample"]
    assert noted(linlens.read(tmp_path / "t.npy"), "column '2' counts the rows")
    (tmp_path / "shards").mkdir()
    for number, part in enumerate(np.split(frame.to_numpy(), 2)):
        np.save(tmp_path / "shards" / f"X_{number}.npy", part)
    sparse.save_npz(tmp_path / "t.npz", sparse.csr_array(frame.to_numpy()))
    for name in ("shards", "t.npz"):
        assert noted(linlens.read(tmp_path / name), "column '2' counts the rows")


def test_a_command_does_not_fit_on_an_arrays_counter(tmp_path, capsys):
    X = np.column_stack([np.random.default_rng(0).normal(size=40), np.arange(40)])
    np.savez(tmp_path / "t.npz", X=X, y=np.arange(40) // 20)
    assert main(["fit", str(tmp_path / "t.npz")]) == 2
    assert "--drop 1, or use it with --include 1" in capsys.readouterr().err
    for flag, width in (("--drop", 1), ("--include", 2)):
        assert main(["fit", str(tmp_path / "t.npz"), flag, "1", "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["features"] == width


def test_a_sorted_column_is_a_feature_unless_it_could_be_ids_with_gaps(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "t.csv"
    frame = pd.DataFrame({"a": rng.normal(size=200), "hour": np.arange(200) % 24})
    frame.assign(area=np.sort(rng.lognormal(9, 1, 200).round())).to_csv(path, index=False)
    assert linlens.read(path).feature_names == ["a", "hour", "area"]
    frame.assign(ticket=np.cumsum(rng.integers(1, 90, 200))).to_csv(path, index=False)
    assert "--drop 'ticket', or use it with --include 'ticket'" in refusal(path)
    assert linlens.read(path, include="ticket").feature_names == ["a", "hour", "ticket"]


@pytest.mark.parametrize(
    "cells",
    [
        ["1970-01-02", "1970-01-31 12:00"],
        ["02/01/1970", "31/01/1970 12:00:00 PM"],
        ["1/2/1970", "1/31/1970 12:00"],
        ["1970-01-02T01:00:00+01:00", "1970-01-31T12:00:00.000Z"],
        [datetime(1970, 1, 2), datetime(1970, 1, 31, 12)],
    ],
)
def test_dates_are_days_on_request(tmp_path, cells):
    pq.write_table(pa.table({"a": [0.5, 1], "when": cells}), tmp_path / "t.parquet")
    first = linlens.read(tmp_path / "t.parquet", features="when,a")
    assert first.X.tolist() == [[1, 0.5], [30.5, 1]]
    assert linlens.read(written(tmp_path, "a,when\n2,1971-01-01\n"), like=first).X.tolist() == [[365, 2]]


def test_a_doubtful_date_is_refused_until_its_order_is_named(tmp_path):
    path = written(tmp_path, "a,when\n0.5,01/02/1970\n")
    assert "--date-order" in refusal(path, features="when")
    first = linlens.read(path, features="when", date_order="dmy")
    assert first.X.tolist() == linlens.read(path, like=first).X.tolist() == [[31]]


@pytest.mark.parametrize(
    "cells",
    [
        [True, False],
        [1.5, 2.0],
        [1e-7, 1e20],
        [Decimal("1.50"), Decimal("2.00")],
        [date(2024, 1, 5), date(2024, 1, 6)],
        pd.to_datetime(["2024-01-05", "2024-01-06"]),
        pd.to_datetime(["2024-01-05 10:00:00.5", "2024-01-06 00:00:00.0"]).tz_localize("Europe/Paris"),
        [time(1, 2, 3, 500_000), time(1, 2, 3)],
        [timedelta(seconds=90), timedelta(days=2)],
    ],
)
def test_categories_are_the_same_in_every_format(tmp_path, cells):
    frame = pd.DataFrame({"a": [0.5, 1.5], "c": cells})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_csv(tmp_path / "commas.csv", index=False, sep=";", decimal=",")
    paths = [tmp_path / name for name in ("t.parquet", "t.csv", "commas.csv")]
    for path in paths:
        first = linlens.read(path, one_hot="c")
        assert first.X[:, 1:].sum(axis=0).tolist() == [1, 1]
        assert [linlens.read(other, like=first).X.tolist() for other in paths] == [first.X.tolist()] * 3


def test_a_category_loses_its_decimal_comma(tmp_path):
    data = linlens.read(written(tmp_path, "a;c\n0,5;1,5\n1,5;2,0\n"), one_hot="c")
    assert data.feature_names == ["a", "c=1.5", "c=2"]


def test_a_was_missing_feature(tmp_path):
    path = written(tmp_path, "a,b,c\n1,5,p\n,6,\n3,7,q\n")
    first = linlens.read(path, missing="indicator", one_hot="c")
    assert first.feature_names == ["a", "b", "c=p", "c=q", "a is missing", "c is missing"]
    assert first.X[:2].tolist() == [[1, 5, 1, 0, 0, 0], [2, 6, 0.5, 0.5, 1, 1]]
    second = linlens.read(written(tmp_path, "c,b,a\nq,,\n", "t.csv"), like=first)
    assert (second.X.tolist(), second.feature_names) == ([[2, 6, 0, 1, 1, 0]], first.feature_names)
    first = linlens.read(written(tmp_path, "0 1:1 2:4\n1 1:2 2:nan\n", "t.svm"), missing="indicator")
    assert dense(linlens.read(written(tmp_path, "0 2:nan\n", "t.svm"), like=first).X).tolist() == [[0, 4, 1]]


@pytest.mark.parametrize(
    ("train", "text"),
    [("a,f\n0.5,True\n1.5,False\n", "a,f\n0.1,True\n,\n0.2,False\n"), ("a\n0.5\n1.5\n", "a\n0.1\n\n0.2\n\n")],
)
def test_an_empty_row_keeps_its_place_among_predictions(tmp_path, train, text):
    first, path = linlens.read(written(tmp_path, train, "train.csv")), written(tmp_path, text)
    assert linlens.read(path, like=first, missing="drop").kept.tolist() == [True, False, True]
    assert linlens.read(path, like=first, missing="mean").X[:, 0].tolist() == [0.1, 1, 0.2]


def test_predict_writes_a_row_for_each_row_in_utf8(tmp_path):
    data = linlens.read(written(tmp_path, "a,f,y\n0,True,猫\n1,False,犬\n", "train.csv"), label="y")
    linlens.save(linlens.LogisticRegression().fit(data.X, data.y), tmp_path / "m.safetensors", dataset=data)
    path = written(tmp_path, "a,f\n0.1,True\n,\n0.9,False\n")
    command = [
        sys.executable,
        "-m",
        "linlens",
        "predict",
        tmp_path / "m.safetensors",
        path,
        "--missing",
        "drop",
    ]
    done = subprocess.run(
        command, capture_output=True, check=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert [line.split(",")[0] for line in done.stdout.decode().splitlines()[1:]] == ["猫", "", "犬"]


@pytest.mark.parametrize(
    ("name", "text", "options", "words"),
    [
        ("t.csv", "premise,hypothesis,y\na b,c d,1\n", {"text": "premise", "label": "y"}, "'hypothesis'"),
        ("t.svm", "1 1:0.5 # doc-1\n", {}, "the comments"),
        ("t.jsonl", '{"a": 1}\n//{"a": 2}\n{"a": 3}\n', {}, "as remarks"),
    ],
)
def test_what_is_not_read_is_named(tmp_path, name, text, options, words):
    assert noted(linlens.read(written(tmp_path, text, name), **options), words)


def test_an_empty_row_keeps_its_place_among_texts(tmp_path):
    data = linlens.read(written(tmp_path, "id,text\n1,good\n,\n4,bad\n"), text="text")
    assert (data.texts, data.kept.tolist()) == (["good", "bad"], [True, False, True])


@pytest.mark.parametrize("form", ["%d %b %Y", "%B %d, %Y", "%d-%b-%Y 00:00", "%Y%m%d"])
def test_dates_with_a_months_name_or_in_digits_alone(tmp_path, form):
    dates = pd.to_datetime(["1970-01-31", "1970-03-01"])
    pd.DataFrame({"date": dates.strftime(form), "x": [0.5, 1.5]}).to_csv(tmp_path / "t.csv", index=False)
    assert noted(linlens.read(tmp_path / "t.csv"), "left out the date column")
    data = linlens.read(tmp_path / "t.csv", features="date")
    assert data.X.tolist() == linlens.read(tmp_path / "t.csv", like=data).X.tolist() == [[30], [59]]


def test_a_word_among_numeric_labels_is_named(tmp_path):
    data = linlens.read(written(tmp_path, "x,y\n0.5,1\n1.5,#REF!\n2.5,0\n"), label="y")
    assert noted(data, "also holds '#REF!' (line 3)")


def test_a_large_quantity_is_not_taken_for_a_unix_time():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=40), "revenue": rng.integers(1e9, 2e9, 40)})
    with pytest.raises(linlens.InputError, match="or a large quantity"):
        linlens.read(frame)
    assert linlens.read(frame, include="revenue").feature_names == ["a", "revenue"]
    assert linlens.read(frame.rename(columns={"revenue": "joined_at"})).feature_names == ["a"]

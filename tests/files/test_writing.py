"""A write leaves the old file or the whole new one, and its text stays text."""

import csv
import errno
import io
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from safetensors.numpy import save_file
from support.files import written

import linlens
from linlens import InputError
from linlens.cli import main
from linlens.files.csv_output import csv_pieces
from linlens.files.writing import atomic_path, require_writable


def test_a_full_disk_leaves_the_old_file_and_no_litter(tmp_path):
    path = written(tmp_path, "old")
    with pytest.raises(OSError, match="nothing was changed") as caught, atomic_path(path) as temporary:
        temporary.write_text("ha")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert caught.value.filename == str(path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_a_kill_leaves_the_old_file(tmp_path):
    path = written(tmp_path, "old")
    script = (
        "import os, sys; from linlens.files.writing import atomic_path\n"
        "with atomic_path(sys.argv[1]) as temporary: temporary.write_text('ha'); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == 9
    assert path.read_text() == "old"


def test_a_link_and_the_permissions_are_kept(tmp_path):
    path, link = written(tmp_path, "old"), tmp_path / "link.csv"
    path.chmod(0o600)
    link.symlink_to(path)
    with atomic_path(link) as temporary:
        temporary.write_text("new")
    assert (path.read_text(), link.is_symlink(), path.stat().st_mode & 0o777) == ("new", True, 0o600)


def test_nobody_else_can_reach_a_file_while_it_is_written(tmp_path):
    with atomic_path(tmp_path / "new.csv") as temporary:
        temporary.write_text("new")
        assert temporary.parent.stat().st_mode & 0o077 == 0
    assert (tmp_path / "new.csv").stat().st_mode == written(tmp_path, "plain").stat().st_mode


def test_an_output_replaces_only_a_file_of_its_own_kind(tmp_path, capsys):
    pytest.importorskip("onnx")
    X, y = np.random.default_rng(0).normal(size=(20, 2)), np.arange(20) % 2
    data, model = tmp_path / "data.npz", tmp_path / "model"
    np.savez(data, X=X, y=y)
    linlens.save(fitted := linlens.LogisticRegression().fit(X, y), model)
    commands = {
        "fitted": ["fit", data, "-o"],
        "predictions": ["predict", model, data, "-o"],
        "review": ["review", data, "-C", "1", "-o"],
        "export": ["export", model, "-o"],
        "report": ["export", model, "-o", tmp_path / "spare", "--html"],
    }
    save_file({"weight": X}, tmp_path / "weights")
    written(tmp_path, "text,y\ngood,1\n", "table")
    written(tmp_path, "<!doctype html>\n<title>Mine</title>\n", "page")
    for name, command in [*commands.items()] * 2:
        assert main([*map(str, command), str(tmp_path / name)]) == 0
    for name in (*commands, "weights", "table", "page"):
        before = (tmp_path / name).read_bytes()
        for command in (command for own, command in commands.items() if own != name):
            assert main([*map(str, command), str(tmp_path / name)]) == 2
            assert "would replace" in capsys.readouterr().err
        assert (tmp_path / name).read_bytes() == before
    with pytest.raises(InputError, match="would replace tensors that linlens did not write"):
        linlens.save(fitted, tmp_path / "weights")


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe, received = tmp_path / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_text()), daemon=True)
    reader.start()
    with atomic_path(pipe) as temporary:
        temporary.write_text("new")
    reader.join(10)
    assert (received, pipe.is_fifo()) == (["new"], True)


def test_no_output_overwrites_an_input_under_any_name(tmp_path):
    source = written(tmp_path, "a\n", "shards/0.csv")
    (tmp_path / "soft.csv").symlink_to(source)
    (tmp_path / "hard.csv").hardlink_to(source)
    for output in (source, tmp_path / "soft.csv", tmp_path / "hard.csv", tmp_path / "shards/../shards/0.csv"):
        for given in (source, source.parent):
            with pytest.raises(InputError, match="would overwrite the input"):
                require_writable([output], [given])
    require_writable([written(tmp_path, "", "shards/report.html")], [source.parent])


@pytest.mark.parametrize(
    ("names", "words"), [(["no/such.csv"], "no folder"), (["."], "is a folder"), (["a", "a"], "two outputs")]
)
def test_outputs_that_cannot_be_written(tmp_path, names, words):
    with pytest.raises(InputError, match=words):
        require_writable([tmp_path / name for name in names], [])


def test_text_stays_text_and_negative_numbers_stay_numbers():
    cells = ["=1+1", "+SUM(A1)", "-2+3", "@x", " =x", "\tx", "-1", "-2.5e-3", "+1", 'a,"b"\nc']
    columns = {"=name": np.array(cells), "score": np.full(len(cells), -0.5)}
    header, *rows = csv.reader(io.StringIO("".join(csv_pieces(columns))))
    assert header == ["'=name", "score"]
    assert [row[0] for row in rows] == [f"'{cell}" for cell in cells[:6]] + cells[6:]
    assert {row[1] for row in rows} == {"-0.5"}


def test_numbers_are_written_exactly_and_dropped_rows_stay_empty():
    scores = np.array([3.0, 0.1 + 0.2, 2.5e-6, 1e-5, 12345678901.0, 1e16, np.nan])
    columns = {"score": scores, "n": np.arange(7), "word": np.array(["", "a", "b,c", "d", "e", "f", "g"])}
    assert "".join(csv_pieces(columns, np.arange(8) != 1)).splitlines() == [
        "score,n,word",
        '3.0,0,""',
        ",,",
        "0.30000000000000004,1,a",
        '2.5e-6,2,"b,c"',
        "0.00001,3,d",
        "12345678901.0,4,e",
        "1e+16,5,f",
        ",6,g",
    ]


@pytest.mark.parametrize(
    ("command", "first"), [("fit", "output"), ("probe", "name"), ("inspect", "code"), ("review", "row,label")]
)
def test_a_table_replaces_its_like_and_any_other_is_refused_before_the_work(tmp_path, capsys, command, first):
    np.savez(tmp_path / "data.npz", X=np.random.default_rng(0).normal(size=(20, 2)), y=np.arange(20) % 2)
    for _ in range(2):
        words = [command, str(tmp_path / "data.npz"), "--csv", str(tmp_path / "out.csv")]
        assert main(words + ["-C", "1"] * (command != "inspect")) == 0
    mine = written(tmp_path, f"{first},age\n", "mine.csv")
    assert main([command, str(tmp_path / "never read.npz"), "--csv", str(mine)]) == 2
    assert "would replace" in capsys.readouterr().err


def test_a_model_is_not_saved_where_it_would_be_loaded_as_an_encoders_weights(tmp_path):
    written(tmp_path, "weights", "pytorch_model.bin")
    with pytest.raises(InputError, match="in place of the encoder's pytorch_model"):
        linlens.save(linlens.LinearSVM().fit([[0], [1]], [0, 1]), tmp_path / "model.safetensors")

"""Reading changes nothing in the user's process, needs no Polars, and works after a fork.

Each test runs in a new interpreter, since this one has imported everything already.
"""

import csv
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from support.files import FORMS, sample, written

import linlens

FORMATS = [
    "csv",
    "spaces",
    "thousands commas",
    "windows-1252",
    "list in a cell",
    "zstandard",
    "json lines",
    "workbook",
    "parquet, wide",
    "parquet, list",
    "arrow file",
    "arrow stream",
    "csv shards",
    "parquet shards",
    "npy with a label column",
    "libsvm",
    "glove",
]

PRELUDE = """
import pickle, sys
import numpy as np
from scipy import sparse

X, y, files = pickle.load(sys.stdin.buffer)

def check(form):
    import linlens
    data = linlens.read(files[form][0], **files[form][1])
    assert np.array_equal(data.X.toarray() if sparse.issparse(data.X) else data.X, X), form
    assert np.array_equal(data.y, y), form
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    X, y = sample()
    files = {form: FORMS[form](tmp_path_factory.mktemp("form"), X, y) for form in FORMATS}

    def run(script):
        command = [sys.executable, "-c", PRELUDE + script]
        done = subprocess.run(command, input=pickle.dumps((X, y, files)), capture_output=True, timeout=600)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode().splitlines()

    return run


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_every_format_is_read_in_a_forked_child(run):
    script = """
import multiprocessing

for form in files:
    check(form)
for form in files:
    child = multiprocessing.get_context("fork").Process(target=check, args=(form,))
    child.start()
    child.join(20)
    print(form, child.exitcode, flush=True)
    child.kill()
"""
    assert run(script) == [f"{form} 0" for form in FORMATS]


def test_reading_changes_no_setting_of_the_process(run):
    script = """
import codecs, csv, logging, os, signal
import pyarrow as pa
import ftfy  # importing it adds codec names of its own, the one exception that the manual states

registered = []
codecs.register = codecs.register_error = lambda *arguments: registered.append(arguments)

def settings():
    return {
        "csv": (csv.field_size_limit(), csv.list_dialects()),
        "codecs": list(registered),
        "logging": [list(logging.getLogger(name).handlers) for name in ("", "fastexcel", "calamine")],
        "environment": dict(os.environ),
        "interrupt": signal.getsignal(signal.SIGINT),
        "numpy": (np.geterr(), np.get_printoptions()),
        "arrow": (pa.cpu_count(), pa.io_thread_count()),
    }

before = settings()
for form in files:
    check(form)
print([name for name, value in settings().items() if value != before[name]])
"""
    assert run(script) == ["[]"]


def test_reading_needs_no_dataframe_library(run):
    script = """
class Absent:
    def find_spec(name, path, target=None):
        if name in ("polars", "pandas"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Absent)
for form in files:
    check(form)
print("read")
"""
    assert run(script) == ["read"]


def test_reading_and_writing_import_no_polars(run):
    script = """
from linlens.files.csv_output import csv_pieces

for form in files:
    check(form)
print(len(list(csv_pieces({"y": y}))), "polars" in sys.modules)
"""
    assert run(script) == ["2 False"]


@pytest.mark.parametrize("remark", ["", "# a remark sends the file to the slower reader\n"])
def test_a_cell_beyond_the_csv_modules_limit_is_read(tmp_path, remark):
    vector = np.arange(30_000) / 8
    row = f'"{vector.tolist()}",p\n'
    assert len(row) > csv.field_size_limit()
    data = linlens.read(written(tmp_path, "e,y\n" + row + remark + row * 2), label="y")
    np.testing.assert_array_equal(data.X, [vector] * 3)

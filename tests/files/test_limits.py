"""Impossible sizes are refused before anything is allocated."""

import gzip
import io
import json
import zipfile

import numpy as np
import pytest
import xlsxwriter
from support.files import refusal, written
from support.memory import traced

import linlens
from linlens.files import limits

MEGABYTE = 2**20


@pytest.fixture
def small_machine(monkeypatch):
    monkeypatch.setattr(limits, "STREAM_ABOVE_BYTES", MEGABYTE)
    monkeypatch.setattr(limits, "memory_limit", lambda: 8 * MEGABYTE)


def npy_declaring(shape):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": "<f8", "fortran_order": False, "shape": shape})
    return stream.getvalue() + bytes(64)


def test_headers_that_declare_the_impossible(tmp_path):
    assert "only 64 follow" in refusal(written(tmp_path, npy_declaring((10**12, 768)), "a.npy"))
    with zipfile.ZipFile(tmp_path / "b.npz", "w") as archive:
        archive.writestr("X.npy", npy_declaring((10**12, 768)))
    assert "only 64 follow" in refusal(tmp_path / "b.npz")
    header = json.dumps({"X": {"dtype": "F32", "shape": [10**9, 768], "data_offsets": [0, 3072 * 10**9]}})
    assert "not a whole safetensors" in refusal(
        written(tmp_path, len(header).to_bytes(8, "little") + header.encode(), "c")
    )
    assert "cannot hold" in refusal(written(tmp_path, "2 1000000000000\na 1 2\nb 3 4\n", "d.vec"))
    assert "2 words follow" in refusal(written(tmp_path, "1000000000000 2\na 1 2\nb 3 4\n", "e.vec"))


@pytest.mark.parametrize("index", [10**12, 10**30])
def test_a_huge_libsvm_index(tmp_path, index):
    assert "Line 2" in (message := refusal(written(tmp_path, f"1 1:1\n-1 {index}:1\n", "rows")))
    assert "limit for an index is 268,435,456" in message


def test_real_widths_are_below_the_limit(tmp_path):
    assert linlens.read(written(tmp_path, "1 1:1\n-1 54686452:1\n", "rows")).X.shape == (2, 54686452)


def test_archives_that_unpack_past_memory(tmp_path, small_machine):
    rows = b"1,2\n" * 2**18
    written(tmp_path, gzip.compress(rows) * 2000, "a.csv.gz")
    np.savez_compressed(tmp_path / "b.npz", X=np.zeros((2**10, 2**10)))
    with zipfile.ZipFile(tmp_path / "c.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rows.csv", rows * 8)
    with traced() as memory:
        messages = [refusal(tmp_path / name) for name in ("a.csv.gz", "b.npz", "c.zip")]
    assert all("Unpacked" in message and "the limit is 4.19 MB" in message for message in messages)
    assert memory.peak < 100 * MEGABYTE  # of the 2,000 that the first would unpack to


def test_an_uncompressed_npz_past_memory_is_mapped(tmp_path, small_machine):
    X = np.arange(2.0**20).reshape(-1, 8)
    np.savez(tmp_path / "big.npz", y=np.zeros(len(X), np.int8), X=X)
    found = linlens.read(tmp_path / "big.npz").X
    assert isinstance(found, np.memmap)
    np.testing.assert_array_equal(found, X)


def test_a_stray_cell_in_the_far_corner_of_a_sheet(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "corner.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", 1)
        sheet.write("XFD1048576", 2)
    assert "row 1,048,576 and column 16,384" in refusal(tmp_path / "corner.xlsx")


def test_one_hot_coding_of_an_identifier(tmp_path, small_machine):
    path = written(tmp_path, "name,a\n" + "".join(f"n{row},0.5\n" for row in range(2000)))
    assert "2,000 categories" in refusal(path, one_hot="name")

"""Text is read in the encoding that it was written in, and a guess is named."""

import pytest
from support.files import noted, refusal, written

import linlens


def table(labels, header="length,y\n"):
    return header + "".join(f"{row}.5,{label}\n" for row, label in enumerate(labels))


@pytest.mark.parametrize(
    ("encoding", "note"),
    [
        ("utf-8", None),
        ("utf-8-sig", None),
        ("utf-16", None),
        ("utf-32", None),
        ("utf-16-le", "UTF-16"),
        ("utf-16-be", "UTF-16"),
        ("cp1252", "Windows-1252"),
    ],
)
def test_each_encoding_is_recognised(tmp_path, encoding, note):
    labels = ["café", "grün", "5 €"]
    data = linlens.read(written(tmp_path, table(labels).encode(encoding)), label="y")
    assert (data.y.tolist(), data.feature_names) == (labels, ["length"])
    assert noted(data, note) if note else not data.notes


@pytest.mark.parametrize("labels", [["猫", "犬"], ["да", "нет"], ["É", "A"], ["n°", "€"], ["40%", "?!"]])
@pytest.mark.parametrize("header", ["length,y\n", "price €,y\n", "temp °C,y\n"])
def test_utf8_that_looks_unlike_prose_is_still_utf8(tmp_path, labels, header):
    data = linlens.read(written(tmp_path, table(labels * 5, header)), label="y")
    assert data.y.tolist() == labels * 5


def test_one_byte_far_down_decides(tmp_path):
    data = linlens.read(written(tmp_path, table(["tea"] * 20_000 + ["thé"]).encode("cp1252")), label="y")
    assert data.y[-1] == "thé"


def test_stray_bytes_leave_the_utf8_around_them_whole(tmp_path):
    text = table(["thé", "猫", "É"]).encode() + b"1.5,caf\xe9\n2.5,tr\xc3\xa8s bon it\x92s\n"
    data = linlens.read(written(tmp_path, text), label="y")
    assert data.y.tolist() == ["thé", "猫", "É", "café", "très bon it\u2019s"]
    assert noted(data, "2 lines for Windows-1252")


def test_a_named_encoding_also_reads_a_second_file_that_is_not_utf8(tmp_path):
    labels = ["да", "нет"]
    path = written(tmp_path, table(labels).encode("cp1251"))
    first = linlens.read(path, label="y", encoding="cp1251")
    assert first.y.tolist() == labels
    assert linlens.read(path, like=first).y.tolist() == labels
    assert linlens.read(written(tmp_path, table(labels), "new.csv"), like=first).y.tolist() == labels
    assert "not valid utf-8" in refusal(path, encoding="utf-8")

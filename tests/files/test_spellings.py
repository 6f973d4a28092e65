"""Model files hold cells as text, so each type is spelled as linlens 49e2ba8 spelled it.

The literals are that release's output, and it fitted stored/one-hot-1.safetensors. Neither is written again.
Only times differ: it cut off their fractions of a second, and its model must still match them.
"""

import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from support.files import noted, refusal, written

import linlens

WINTER, SUMMER = 1_700_000_000, 1_690_000_000

# Each type, and the spelling of each value.
WORDS = {
    "text": (pa.string(), {"é": "é", "a b": "a b"}),
    "bytes": (pa.binary(), {b"\xc3\xa9": "é", b"b": "b"}),
    "fixed bytes": (pa.binary(2), {b"ab": "ab", b"cd": "cd"}),
    "date32": (pa.date32(), {19000: "2022-01-08", -719162: "0001-01-01", 2932897: "+10000-01-01"}),
    "date64": (pa.date64(), {0: "1970-01-01 00:00:00.000", -86_400_000: "1969-12-31 00:00:00.000"}),
    "time s": (pa.time32("s"), {0: "00:00:00", 3723: "01:02:03"}),
    "time ms": (pa.time32("ms"), {0: "00:00:00", 3_723_500: "01:02:03.5"}),
    "time us": (pa.time64("us"), {1: "00:00:00.000001", 86_399_999_999: "23:59:59.999999"}),
    "time ns": (pa.time64("ns"), {1: "00:00:00.000000001", 3723 * 10**9: "01:02:03"}),
    "s": (pa.timestamp("s"), {WINTER: "2023-11-14 22:13:20.000", -1: "1969-12-31 23:59:59.000"}),
    "ms": (pa.timestamp("ms"), {0: "1970-01-01 00:00:00.000", -1: "1969-12-31 23:59:59.999"}),
    "us": (pa.timestamp("us"), {0: "1970-01-01 00:00:00.000000", 1: "1970-01-01 00:00:00.000001"}),
    "ns": (pa.timestamp("ns"), {0: "1970-01-01 00:00:00.000000000", 1: "1970-01-01 00:00:00.000000001"}),
    "UTC": (pa.timestamp("us", "UTC"), {1: "1970-01-01 00:00:00.000001+00:00"}),
    "utc": (pa.timestamp("ns", "utc"), {-1: "1969-12-31 23:59:59.999999999+00:00"}),
    "offset": (pa.timestamp("s", "-05:00"), {0: "1969-12-31 19:00:00.000-05:00"}),
    "Berlin": (
        pa.timestamp("ms", "Europe/Berlin"),
        {
            WINTER * 1000: "2023-11-14 23:13:20.000+01:00",
            SUMMER * 1000 + 500: "2023-07-22 06:26:40.500+02:00",
            2_230_000_000_000: "2040-08-31 06:26:40.000+02:00",
            253_402_300_799_000: "+10000-01-01 00:59:59.000+01:00",
        },
    ),
    "St John's": (
        pa.timestamp("ms", "America/St_Johns"),
        {0: "1969-12-31 20:30:00.000-03:30", -3 * 10**12: "1874-12-07 15:09:08.000-03:31"},
    ),
}
NUMBERS = {
    "bool": (pa.bool_(), {True: "true", False: "false"}),
    "int8": (pa.int8(), {-128: "-128", 3: "3"}),
    "uint64": (pa.uint64(), {2**64 - 1: "18446744073709551615", 0: "0"}),
    "float16": (pa.float16(), {np.float16(0.1): "0.099975586", np.float16(65504): "65504.0"}),
    "float32": (pa.float32(), {0.1: "0.1", 1e-6: "0.000001", 9e-7: "9e-7", 1e12: "1000000000000.0"}),
    "large float32": (pa.float32(), {1e13: "1e+13", 1.234567e15: "1.234567e+15"}),
    "float64": (pa.float64(), {3.0: "3.0", -0.0: "-0.0", 1e-5: "0.00001", 9.9e-6: "9.9e-6", 1e-7: "1e-7"}),
    "large float64": (pa.float64(), {1e15: "1000000000000000.0", 1.5e16: "1.5e+16", -np.inf: "-inf"}),
    "decimal": (pa.decimal128(9, 2), {Decimal(1): "1.00", Decimal("-1.5"): "-1.50"}),
    "small decimal": (pa.decimal128(20, 10), {Decimal(0): "0.0000000000", Decimal("1e-9"): "0.0000000010"}),
}
TYPES = WORDS | NUMBERS
FORMS = [(name, form) for name in TYPES for form in ("arrow", "dictionary", "parquet")]
FORMS.remove(("date64", "parquet"))  # which stores it as a date32


def saved(folder, form, **columns):
    if form == "dictionary":
        columns = {
            name: pa.DictionaryArray.from_arrays(np.arange(len(cells)), cells)
            for name, cells in columns.items()
        }
    table = pa.table({"x": np.linspace(0.5, 1, len(next(iter(columns.values())))), **columns})
    (pq.write_table if form == "parquet" else pa.feather.write_feather)(table, folder / "data")
    return folder / "data"


def every_type(folder):
    columns = {name: pa.array((list(cells) * 12)[:12], kind) for name, (kind, cells) in TYPES.items()}
    return saved(folder, "arrow", **columns, y=np.arange(12) % 4 // 2)


def categories(path):
    data = linlens.read(path, one_hot="c", missing="drop")
    return [data.feature_names[1 + row.argmax()].removeprefix("c=") for row in data.X[:, 1:]]


@pytest.mark.parametrize(("name", "form"), FORMS)
def test_every_type_keeps_its_spelling(tmp_path, name, form):
    kind, cells = TYPES[name]
    path, words = saved(tmp_path, form, c=pa.array([*cells, None], kind)), list(cells.values())
    assert linlens.read(path, text="c").texts == [*words, ""]
    assert categories(path) == [word.removesuffix(".0") for word in words]
    if name in WORDS:
        data = linlens.read(path, label="c", groups="c", keep="c", missing="drop")
        assert data.y.tolist() == data.groups.tolist() == data.extras["c"].tolist() == words


def test_json_and_workbooks_keep_their_spelling(tmp_path):
    rows = [{"x": 0.5, "c": cell} for cell in (3.0, 1e-5, 1.23456789e-6, 1e15, 1.5e16)]
    words = ["3", "0.00001", "1.23456789e-6", "1000000000000000"]
    path = written(tmp_path, "\n".join(map(json.dumps, rows)), "data.jsonl")
    assert categories(path) == [*words, "1.5e+16"]
    rows += [{"x": 0.5, "c": cell} for cell in (True, pd.Timestamp("2024-01-02 03:04:05"))]
    pd.DataFrame(rows).to_excel(tmp_path / "data.xlsx", index=False)
    assert categories(tmp_path / "data.xlsx") == [*words, "15000000000000000", "true", "2024-01-02 03:04:05"]


def test_nan_is_a_text_and_no_category(tmp_path):
    path = saved(tmp_path, "parquet", c=pa.array([np.nan, -np.nan, None, 1.5]))
    assert linlens.read(path, text="c").texts == ["NaN", "NaN", "", "1.5"]
    assert categories(path) == ["1.5"]


def test_a_stored_one_hot_model_predicts_the_same(tmp_path):
    model = linlens.load(Path(__file__).parent / "stored" / "one-hot-1.safetensors")
    data = linlens.read(every_type(tmp_path), like=model)
    assert not noted(data, "new categories")
    scores = [-1.325571303314267, -1.1243338829183187, 1.5298213976972348, 1.231296614283433]
    np.testing.assert_allclose(model.decision_function(data.X)[:4], scores, rtol=1e-12)


def test_a_dictionary_of_bytes_that_are_no_text_is_left_out(tmp_path):
    data = linlens.read(saved(tmp_path, "dictionary", c=pa.array([b"\xff", b"a"])))
    assert data.feature_names == ["x"]


# The release read none of the following.


@pytest.mark.parametrize(("unit", "count"), [("s", 90), ("ms", 90_000), ("ns", 90 * 10**9)])
def test_a_duration_is_spelled_alike_in_every_unit(tmp_path, unit, count):
    assert categories(saved(tmp_path, "arrow", c=pa.array([count, None], pa.duration(unit)))) == ["90.0 s"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (pa.array([0], pa.timestamp("s", "Mars/Olympus")), "time zone 'Mars/Olympus'"),
        (pa.array([(1, 2, 3)], pa.month_day_nano_interval()), "holds month_day_nano_interval"),
    ],
)
def test_what_has_no_spelling_is_refused(tmp_path, cells, message):
    assert message in refusal(saved(tmp_path, "arrow", c=cells), one_hot="c")


def test_an_accent_is_one_category_however_it_is_composed(tmp_path):
    path = written(tmp_path, "drink,x\ncaf\u00e9,0.5\ncafe\u0301,1.5\ntea,2.5\n")
    data = linlens.read(path, one_hot="drink")
    assert (
        data.X[:, :2].tolist() == linlens.read(path, like=data).X[:, :2].tolist() == [[1, 0], [1, 0], [0, 1]]
    )

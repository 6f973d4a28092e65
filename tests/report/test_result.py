import json
import pickle
from dataclasses import dataclass, field

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from linlens import InputError
from linlens.records.inspection import SetComparison
from linlens.records.probe import Versus
from linlens.records.result import NOT_IN_JSON, Result, plain
from linlens.records.text import printable


@dataclass(frozen=True)
class Part:
    label: object
    value: float


@dataclass(frozen=True, eq=False)
class Whole(Result):
    top_level = True
    json_properties = ("twice",)

    values: np.ndarray
    parts: tuple = ()
    inner: object = None
    model: object = field(default=None, metadata=NOT_IN_JSON)

    @property
    def twice(self):
        return 2 * self.values[0]


def test_to_dict_is_strict_json_with_one_schema():
    whole = Whole(
        np.array([1, np.nan, -np.inf], np.float32), (Part(np.str_("a"), np.inf),), Whole(np.ones(1)), 7
    )
    assert json.loads(json.dumps(whole.to_dict(), allow_nan=False)) == {
        "schema": 1,
        "values": [1, None, None],
        "parts": [{"label": "a", "value": None}],
        "inner": {"values": [1], "parts": [], "inner": None, "twice": 2},
        "twice": 2,
    }


def test_labels_of_every_type_become_plain():
    labels = {np.int64(3): np.bool_(True), "b": b"caf\xc3\xa9\xff", "d": np.datetime64("2020-01-02", "ns")}
    assert plain(labels) == {"3": True, "b": "café\\xff", "d": "2020-01-02T00:00:00.000000000"}
    assert plain(np.array([1.5], np.longdouble)) == [1.5]


def test_a_tensor_with_a_gradient_becomes_plain():
    torch = pytest.importorskip("torch")
    whole = Whole(torch.tensor([1.0, torch.nan], requires_grad=True) * 2)
    assert whole.to_dict()["values"] == [2, None]
    assert "2, n/a" in str(whole)


def test_a_small_record_prints_its_fields_and_not_its_arrays():
    whole = Whole(np.zeros(10_000), tuple(Part(f"row {row}", row / 3) for row in range(50)))
    assert repr(whole) == str(whole)
    assert "array of shape [10000]" in str(whole)
    assert "row 4   1.33" in str(whole)
    assert "row 5" not in str(whole)
    assert "row 49" in whole._repr_html_()
    assert whole.figures() == {}


@given(st.text(st.characters(exclude_categories=())))
def test_printable_text_is_one_line_without_control_characters(text):
    safe = printable(text)
    assert len(safe.splitlines()) <= 1
    assert not any(ord(character) < 32 or 127 <= ord(character) < 160 for character in safe)
    assert safe.encode().decode() == safe


def test_printable_leaves_markup_and_other_scripts_alone():
    assert printable("[red]$x$ <b> 日本語") == "[red]$x$ <b> 日本語"
    assert printable("\x1b[2J\u202ea\nb") == r"\x1b[2J\u202ea\nb"
    assert printable("abcdefgh", most=6) == "abc..."


def test_a_failed_write_leaves_the_old_report(tmp_path, monkeypatch):
    target = tmp_path / "report.html"
    target.write_text("old")

    def interrupted(document):
        raise KeyboardInterrupt

    monkeypatch.setattr("linlens.report.page.whole_page", interrupted)
    with pytest.raises(KeyboardInterrupt):
        Whole(np.ones(1)).to_html(target)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="no folder"):
        Whole(np.ones(1)).to_html(tmp_path / "absent" / "report.html")


@pytest.mark.parametrize("kind", [SetComparison, Versus])
def test_a_pickle_finds_a_record_by_its_released_name(kind):
    assert pickle.loads(f"c{kind.__module__}\nComparison\n.".encode()) is kind

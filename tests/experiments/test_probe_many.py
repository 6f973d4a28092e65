"""Several labels at once, on planted concepts whose relations are known."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import linalg
from scipy.stats.contingency import association, crosstab

import linlens
from linlens import InputError
from linlens.cli import main
from linlens.files.feature_file import write_features

QUICK = {"inspect": False, "controls": False, "C": 1.0, "scale": "none"}


def concepts(rows=3000, seed=0):
    """b is independent of a, and c's direction is 60 degrees from a's."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 12))
    a, b, c = X[:, 0] > 0, X[:, 1] > 0, 0.5 * X[:, 0] + 0.75**0.5 * X[:, 2] > 0
    return X, {"a": a, "b": b, "c": c, "a again": np.where(a, "no", "yes")}


@pytest.fixture(scope="module")
def planted():
    X, labels = concepts()
    return X, labels, linlens.probe_many(X, labels, **QUICK)


def test_angles_are_the_planted_ones_beside_a_noise_floor(planted):
    _, labels, result = planted
    assert result.names == tuple(labels)
    np.testing.assert_allclose(result.angles[0], [0, 90, 60, 0], atol=3)
    np.testing.assert_allclose(result.split_half_angles[0, 1:3], [90, 60], atol=3)
    assert np.all((result.noise_floor > 0.5) & (result.noise_floor < 8))
    assert result.split_half_angles[0, 3] == pytest.approx(result.noise_floor[0], abs=0.1)
    expected = np.corrcoef([labels["a"], labels["b"], labels["c"], labels["a"]])
    np.testing.assert_allclose(result.label_correlation, abs(expected), atol=1e-12)


def test_erasing_costs_an_identical_label_all_a_correlated_one_some_and_an_independent_one_nothing(planted):
    *_, result = planted
    own, independent, correlated, identical = result.interference[0]
    low, high = result.interference_intervals[0].T
    assert own == identical > 0.4
    assert low[1] < 0 < high[1] and abs(independent) < 0.03
    # What is left of c's direction is 30 degrees from it, which gets a sixth of the rows wrong.
    assert low[2] < 1 / 6 < high[2] and correlated > 0.1
    assert np.all(result.unerased > 0.97)


def test_all_labels_have_the_same_rows_and_corrected_verdicts(planted):
    *_, result = planted
    first, *others = result.results.values()
    for other in others:
        np.testing.assert_array_equal(other.predictions.rows, first.predictions.rows)
    assert {one.verdict.code for one in result.results.values()} == {"accessible"}
    assert "corrected for 4 labels" in first.verdict.evidence


def test_a_signal_that_one_label_just_shows_is_not_claimed_among_many():
    rng = np.random.default_rng(0)
    X, test_X = rng.normal(size=(100, 1)), np.linspace(-1, 1, 200)[:, None]
    test_y = (test_X[:, 0] > 0) ^ (np.arange(200) % 25 < 9)
    noise, test_noise = rng.integers(2, size=(100, 39)), rng.integers(2, size=(200, 39))
    alone = linlens.probe(X, X[:, 0] > 0, test=(test_X, test_y), **QUICK)
    test = (test_X, np.column_stack([test_y, test_noise]))
    among = linlens.probe(X, np.column_stack([X[:, 0] > 0, noise]), test=test, **QUICK)
    assert alone.verdict.code == "accessible"
    assert among.results["0"].test.score == alone.test.score
    assert {one.verdict.code for one in among.results.values()} == {"no_evidence"}
    assert among.interference is None and "interference=True" in among.notes[0]


@pytest.mark.parametrize("rows", [150, 1100])
def test_one_label_alone_is_the_plain_probe(rows):
    X, labels = concepts(rows)
    many, one = linlens.probe_many(X, {"c": labels["c"]}, **QUICK), linlens.probe(X, labels["c"], **QUICK)
    np.testing.assert_array_equal(many.results["c"].predictions.scores, one.predictions.scores)
    assert many.results["c"].test.interval == one.test.interval


def test_classes_numbers_and_gaps_in_one_frame():
    rng = np.random.default_rng(0)
    X, groups = rng.normal(size=(600, 8)), np.arange(600) // 4
    frame = pd.DataFrame({"kind": np.array(list("xyz"))[X[:, :3].argmax(1)], "size": 3 * X[:, 0] + X[:, 4]})
    frame["sign"] = np.where(X[:, 5] > 0, "up", "down")
    frame.loc[frame["kind"] == "x", "sign"] = None
    result = linlens.probe_many(X, frame, groups=groups, **QUICK)
    kind, size, sign = result.results.values()
    known = frame["sign"].notna().to_numpy()
    assert (kind.classes, size.protocol.loss, sign.rows) == (("x", "y", "z"), "squared", known.sum())
    assert sorted(sign.predictions.rows) == np.flatnonzero(known).tolist()
    np.testing.assert_array_equal(sign.predictions.labels, frame["sign"][sign.predictions.rows])
    assert result.metrics == ("accuracy", "r2", "accuracy") and "'size'" in result.notes[0]
    assert result.model is None
    # Against two classes the canonical correlation is Cramer's V, and against a number it is eta.
    table = crosstab(frame["kind"][known], frame["sign"][known]).count
    assert result.label_correlation[0, 2] == pytest.approx(association(table))
    eta = frame.groupby("kind")["size"].transform("mean").std() / frame["size"].std()
    assert result.label_correlation[0, 1] == pytest.approx(eta)
    differences = (kind.direction()[1:] - kind.direction()[0]).T
    least = linalg.subspace_angles(differences, size.direction()[:, None]).min()
    assert result.angles[0, 1] == pytest.approx(np.degrees(least), abs=1e-6)


def test_a_rare_class_is_never_held_out_whole():
    X, labels = concepts(1000)
    # Each row is in two labels, and only one of them decides its stratum.
    rare = {f"rare {j}": np.isin(np.arange(1000), [j, j + 1]) for j in range(12)}
    result = linlens.probe_many(X, labels | rare, test_size=0.6, **QUICK)
    for name, marked in rare.items():
        assert marked[result.results[name].predictions.rows].sum() < 2


def test_test_labels_are_matched_by_name():
    (X, labels), (test_X, test_labels) = concepts(300), concepts(200, seed=1)
    shuffled = dict(reversed(test_labels.items()))
    result = linlens.probe_many(
        X, labels, test=(test_X, shuffled), transfer={"same": (test_X, test_labels)}, **QUICK
    )
    for name, one in result.results.items():
        assert (
            one.test.score
            == one.transfer[0].score
            == np.mean(one.model.predict(test_X) == test_labels[name])
            > 0.9
        )
    del shuffled["b"]
    with pytest.raises(InputError, match="expected those of training"):
        linlens.probe_many(X, labels, test=(test_X, shuffled))


@pytest.mark.parametrize("loss", ["logistic", "squared"])
def test_the_joint_model_saves_and_gives_each_labels_own_scores(loss, tmp_path):
    X, labels = concepts(1000)
    X = X * np.logspace(-3, 3, 12) + 50
    Y = np.column_stack([labels["a"], labels["b"]]).astype(float)
    Y[::3, 1] = np.nan
    result = linlens.probe(X, Y, loss=loss, inspect=False, controls=False)
    linlens.save(result.model, tmp_path / "model")
    method = "predict" if loss == "squared" else "decision_function"
    own = np.column_stack([getattr(one.model, method)(X) for one in result.results.values()])
    np.testing.assert_allclose(getattr(linlens.load(tmp_path / "model"), method)(X), own, atol=1e-8)


@pytest.mark.parametrize(
    ("targets", "said"),
    [
        ({"a": [0, 1] * 20, "b": [0, 1] * 19}, "from 38 to 40 values"),
        ({"a": [0, 1] * 19, "b": [1, 1, 0] * 12 + [0, 0]}, "40 rows but y has 38"),
        ({"flat": [1] * 40}, "Label 'flat': y has one class"),
        ({"a": [0, 1] * 20, "none": [None] * 40}, "Label 'none': y is missing in every row"),
        ({1: [0, 1] * 20, "1": [0, 1] * 20}, "twice"),
        ({}, "no label"),
        ([0, 1] * 20, "expected a mapping"),
    ],
)
def test_bad_labels_are_refused_by_name(targets, said):
    with pytest.raises(InputError, match=said):
        linlens.probe_many(concepts(40)[0], targets)


def test_the_command_probes_several_columns_and_its_model_predicts_them(tmp_path, capsys):
    X, labels = concepts(400)
    frame = pd.DataFrame(X).add_prefix("f").assign(a=labels["a"] * 1, **{"<b>": labels["b"] * 1})
    data, model, page = (str(tmp_path / name) for name in ("data.csv", "model.safetensors", "page.html"))
    frame.to_csv(data, index=False)
    assert (
        main(
            ["probe", data, "--label", "a,<b>", "-C", "1", "--k", "1", "--json", "-o", model, "--html", page]
        )
        == 0
    )
    result = json.loads(capsys.readouterr().out)
    assert result["names"] == ["a", "<b>"] and result["angles"][0][1] > 80
    assert [one["sparse"][0]["features"] for one in result["results"].values()] == [[0], [1]]
    assert "&lt;b&gt;" in (tmp_path / "page.html").read_text()
    assert np.mean(linlens.load(model).predict(frame.iloc[:, :12]) == frame[["a", "<b>"]].to_numpy()) > 0.97


@pytest.fixture
def mixed(tmp_path):
    X, labels = concepts(400)
    columns = {"a": labels["a"] * 1, "b": labels["b"] * 1, "either": (labels["a"] ^ labels["b"]) * 1}
    columns |= {"kind": np.digitize(X[:, 2], [-1, 1]), "size": X[:, 3], "mass": X[:, 4]}
    pd.DataFrame(X[:, :5]).add_prefix("f").assign(**columns).to_csv(tmp_path / "mixed.csv", index=False)
    return ["probe", str(tmp_path / "mixed.csv"), "-C", "1", "--no-controls", "--no-inspect", "--label"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("a,kind", "'kind' has more than two classes"),
        ("a,b --false-positive-rate 0.1", "'a' gets a threshold"),
        ("a,b --degree 2", "'a' gets a degree above 1"),
        ("a,size", "'size' is a number beside classes"),
    ],
)
def test_labels_that_no_one_model_holds_are_refused_before_the_work(mixed, tmp_path, capsys, options, cause):
    assert main([*mixed, *options.split(), "-o", str(tmp_path / "model.safetensors")]) == 2
    said = capsys.readouterr()
    assert cause in said.err and not said.out
    assert main([*mixed, *options.split()]) == 0


def test_numbers_take_no_threshold_and_so_are_saved_together(mixed, tmp_path):
    model = str(tmp_path / "model.safetensors")
    assert main([*mixed, "size,mass", "--false-positive-rate", "0.1", "-o", model]) == 0
    assert len(linlens.load(model).coef_) == 2


def test_a_result_is_not_lost_when_the_chosen_degree_cannot_be_saved(mixed, tmp_path, capsys):
    model = tmp_path / "model.safetensors"
    assert main([*mixed, "a,either", "--drop", "b", "--degree", "1,2", "--json", "-o", str(model)]) == 2
    said = capsys.readouterr()
    assert json.loads(said.out)["results"]["either"]["protocol"]["degree"] == 2
    assert "was not written" in said.err and not model.exists()


def test_a_quantity_says_which_options_it_ignores():
    X, labels = concepts(300)
    many = linlens.probe_many(X, {"a": labels["a"], "size": X[:, 3]}, l1_ratio=1, **QUICK)
    assert "ignores l1_ratio" in many.notes[0]
    assert [one.protocol.l1_ratio for one in many.results.values()] == [1, 0]


def test_the_cost_of_erasing_noise_is_no_headline():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 4))
    many = linlens.probe_many(
        X, {"real": X[:, 0] + X[:, 1] > 0, "noise": rng.integers(2, size=2000)}, **QUICK
    )
    assert many.interference_intervals[1, 0, 0] > 0
    assert "Erasing noise costs" not in str(many) and "No direction was found for 'noise'" in many.notes[-1]


def test_the_summary_names_each_labels_coordinates():
    X, labels = concepts(400)
    many = linlens.probe_many(X, {"a": labels["a"], "b": labels["b"]}, k=1, **QUICK)
    lines = [line for line in str(many).splitlines() if "k = 1" in line]
    assert [(line[0], line.split()[-1]) for line in lines] == [("a", "0"), ("b", "1")]


@pytest.fixture
def tagged(tmp_path):
    X, labels = concepts(300)
    tags = [["a"] * int(a) + ["b"] * int(b) for a, b in zip(labels["a"], labels["b"], strict=True)]
    tags[0].append("zoo")
    pd.DataFrame(X).add_prefix("f").assign(tags=list(map(str, tags))).to_csv(
        tmp_path / "tags.csv", index=False
    )
    return str(tmp_path / "tags.csv")


def test_a_rare_tag_does_not_stop_the_command(tagged, tmp_path, capsys):
    model = str(tmp_path / "model.safetensors")
    assert main(["probe", tagged, "--label", "tags", "--test", tagged, "-C", "1", "--json", "-o", model]) == 0
    said = capsys.readouterr()
    assert (
        json.loads(said.out)["names"] == ["a", "b"] and "fewer than 3 rows have, or lack: 'zoo'" in said.err
    )
    assert main(["predict", model, tagged]) == 0
    assert "zoo" not in capsys.readouterr().out


def test_commands_for_one_label_say_what_to_do_with_several(tagged, capsys):
    assert main(["review", tagged, "--label", "tags"]) == 2
    assert "Name one column with --label" in capsys.readouterr().err
    assert main(["inspect", tagged, "--label", "tags"]) == 0
    assert "the checks of classes take one label" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
@pytest.mark.parametrize("cells", [("x,u", "y,", ",v"), ("1,0.5", "0,", ",2.5"), ("x,0.5", "y,", ",2.5")])
def test_a_feature_file_keeps_the_targets_names_and_gaps(tmp_path, suffix, cells):
    (tmp_path / "rows.csv").write_text(
        "\n".join(["f,second,first", *(f"0.{i + 1},{one}" for i, one in enumerate(cells))])
    )
    rows = linlens.read(tmp_path / "rows.csv", label="second,first")
    write_features(tmp_path / f"features{suffix}", np.eye(3, dtype=np.float32), rows, {})
    again = linlens.read(tmp_path / f"features{suffix}")
    assert again.target_names == ["second", "first"]
    pd.testing.assert_frame_equal(pd.DataFrame(again.y), pd.DataFrame(rows.y))


def test_lists_of_one_tag_are_one_label(tmp_path, capsys):
    X, labels = concepts(300)
    frame = pd.DataFrame(X).add_prefix("f").assign(tags=np.where(labels["a"], "['a']", "[]"))
    frame.to_csv(tmp_path / "tags.csv", index=False)
    for command in ("review", "inspect"):
        assert main([command, str(tmp_path / "tags.csv"), "--label", "tags"]) == 0
        assert "one column with --label" not in capsys.readouterr().err

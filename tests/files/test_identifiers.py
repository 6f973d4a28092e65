"""An identifier that repeats becomes the groups, and none reaches a report unasked."""

import json

import numpy as np
import pandas as pd
import pytest
from support.files import noted, refusal, written

import linlens
from linlens.cli import main
from linlens.files.reading import read_for_command

RNG = np.random.default_rng(0)
PATIENT = np.repeat(np.arange(30), 6)
FEATURES = RNG.normal(size=(30, 20))[PATIENT] + 0.1 * RNG.normal(size=(180, 20))
VISITS = pd.DataFrame(FEATURES).add_prefix("f").assign(y=RNG.permutation(np.arange(30) % 2)[PATIENT])


def saved(folder, **columns):
    VISITS.assign(**columns).to_csv(folder / "t.csv", index=False)
    return folder / "t.csv"


def test_labels_that_are_random_by_patient_give_no_evidence(tmp_path, capsys):
    command = ["probe", str(saved(tmp_path, patient_id=PATIENT + 100)), "--label", "y", "-C", "1", "--json"]
    for flags, verdict in (([], "no_evidence"), (["--no-groups"], "accessible")):
        assert main([*command, "--no-controls", "--no-inspect", "--no-nested", *flags]) == 0
        assert json.loads(capsys.readouterr().out)["verdict"]["code"] == verdict


@pytest.mark.parametrize("name", ["patient_id", "PatientID", "userid", "subject no"])
@pytest.mark.parametrize("options", [{}, {"features": "f*"}, {"drop": "-1"}, {"keep": "-1"}])
def test_an_identifier_that_repeats_is_the_groups_and_no_feature(name, options, tmp_path):
    path = saved(tmp_path, **{name: PATIENT + 2**50})
    data = linlens.read(path, label="y", **options)
    assert (data.X.shape[1], noted(data, "--no-groups")) == (20, True)
    assert data.groups.tolist() == linlens.read(path, like=data).groups.tolist() == (PATIENT + 2**50).tolist()


def test_it_is_found_beside_texts_and_arrays_in_a_label_file_and_as_a_query(tmp_path):
    frame = VISITS.assign(user_id=PATIENT, text="a b")
    frame.to_parquet(tmp_path / "t.parquet")
    frame[["user_id", "y"]].to_csv(tmp_path / "y.csv", index=False)
    np.savez(tmp_path / "t.npz", X=FEATURES, y=frame.y, user_id=PATIENT, token_ids=PATIENT % 7)
    np.save(tmp_path / "X.npy", FEATURES)
    queries = written(
        tmp_path, "".join(f"{row % 2} qid:{one} 1:0.5\n" for row, one in enumerate(PATIENT)), "q.svm"
    )
    for data in (
        linlens.read(tmp_path / "t.parquet", label="y", text="text"),
        read_for_command(tmp_path / "t.parquet", label="y", stream=True),
        linlens.read(tmp_path / "t.npz"),
        linlens.read(tmp_path / "X.npy", labels=tmp_path / "y.csv"),
        linlens.read(queries),
    ):
        assert data.groups.tolist() == PATIENT.tolist()


@pytest.mark.parametrize(
    ("ids", "options"),
    [
        (np.arange(180), {}),
        (np.full(180, 7), {}),
        (VISITS.y + 5, {}),
        (np.where(PATIENT < 5, PATIENT, np.nan), {}),
        (PATIENT, {"one_hot": "site_id"}),
        (PATIENT, {"groups": False}),
    ],
)
def test_what_is_no_group(ids, options, tmp_path):
    assert linlens.read(saved(tmp_path, site_id=ids), label="y", **options).groups is None


def test_a_row_to_predict_needs_no_group(tmp_path):
    first = linlens.read(written(tmp_path, "user_id,x,y\n1,0.5,a\n1,1.5,b\n2,2.5,a\n"), label="y")
    assert linlens.read(written(tmp_path, "user_id,x\n1,0.5\n,1.5\n"), like=first).X.tolist() == [
        [0.5],
        [1.5],
    ]


def test_two_that_repeat_need_a_choice_only_where_rows_are_split(tmp_path):
    path = saved(tmp_path, user_id=PATIENT, item_id=np.arange(180) % 7)
    assert "--groups user_id" in refusal(path, label="y")
    assert linlens.read(path, label="y", groups="item_id").groups.max() == 6
    assert main(["fit", str(path), "--label", "y"]) == 0


@pytest.mark.parametrize(
    ("name", "form"), [("patient_id", "SSN-{}"), ("contact", "SSN@{}.org"), ("name", "SSN {}")]
)
def test_no_output_holds_an_identifier_that_was_not_kept(name, form, tmp_path, capsys):
    path = saved(tmp_path, **{name: [form.format(row // 2) for row in range(180)]})
    options = [str(path), "--label", "y", "-C", "1"]
    assert main(["probe", *options, "--no-controls", "--no-nested", "--json"]) == 0
    assert main(["review", *options, "-o", "-"]) == 0
    assert "SSN" not in "".join(capsys.readouterr())
    assert main(["review", *options, "-o", "-", "--keep", name]) == 0
    assert "SSN" in capsys.readouterr().out


def test_one_empty_cell_is_one_missing_value(tmp_path):
    path = written(tmp_path, 'plan,v,y\nfree,"[1.5,2]",a\npro,,b\nteam,"[0.5,1]",a\n,"[2.5,0]",b\n')
    assert noted(linlens.read(path, label="y", one_hot="plan", missing="mean"), "2 missing values in 2 rows")


def test_a_column_named_for_a_person_is_an_identifier_if_it_holds_codes(tmp_path):
    for codes in (PATIENT, [f"S{number:02}" for number in PATIENT]):
        data = linlens.read(saved(tmp_path, Subject=codes), label="y")
        assert (data.X.shape[1], len(set(data.groups))) == (20, 30)
    topics = np.array(["art", "law", "music"])[PATIENT % 3]
    data = linlens.read(saved(tmp_path, subject=topics, patient=PATIENT % 2), label="y")
    assert (data.groups, data.feature_names[-1]) == (None, "patient")

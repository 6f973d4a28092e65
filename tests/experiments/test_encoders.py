"""`encoder=` and --encoder: from raw inputs in one call."""

import json

import numpy as np
import pandas as pd
import pytest
from support import tiny_models as tiny
from support.recipes import saved_encoders
from support.tiny_models import cache  # noqa: F401

import linlens
from linlens.cli import main

QUICK = {"inspect": False, "controls": False}
TEXTS, Y = tiny.reviews(160)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")
    saved_encoders(folder)
    return folder


@pytest.fixture
def run(folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame({"id": [f"T-{row}" for row in range(160)], "body": TEXTS, "y": Y})
    frame.loc[5, "body"] += " " * 300 + "good"
    frame[:120].to_csv("t.csv", index=False)
    frame[120:].to_csv("new.csv", index=False)

    def run(words, status=0):
        assert main(words.replace("@", f"{folder}/").split()) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in words else printed.err

    return run


def test_a_probe_of_texts_is_the_probe_of_their_features(folder):
    X, sentence = linlens.embed(folder / "sentence", TEXTS, pool="mean"), folder / "sentence"
    options = {"C": 1, "abstain": 0.1, **QUICK}

    def probed(inputs, **more):
        sets = {"test": (inputs[100:130], Y[100:130]), "transfer": {"b": (inputs[130:], Y[130:])}}
        return linlens.probe(inputs[:100], Y[:100], **sets, unknown=inputs[140:], **options, **more)

    wanted = probed(X)
    for encoder in (sentence, linlens.Encoder(sentence, pool="mean")):
        found = probed(pd.Series(TEXTS) if encoder is sentence else TEXTS, encoder=encoder)
        assert found.predictions.scores == pytest.approx(wanted.predictions.scores, abs=1e-4)
        assert found.transfer[0].score == wanted.transfer[0].score
        assert found.abstention.unknown_refused == wanted.abstention.unknown_refused
        assert found.model.predict(TEXTS).tolist() == wanted.model.predict(X).tolist()
        assert found.notable_rows[0].text == TEXTS[100 + found.notable_rows[0].row]
    assert linlens.evaluate(found.model, TEXTS[100:130], Y[100:130]).test.accuracy == wanted.test.accuracy
    reviewed = linlens.review(TEXTS, Y, encoder=sentence, C=1)
    assert reviewed.doubt == pytest.approx(linlens.review(X, Y, C=1).doubt, abs=1e-3)
    for given in (TEXTS[0], X[0].tolist()):
        assert reviewed.influence_on(given).lead == pytest.approx(reviewed.influence_on(X[0]).lead, abs=1e-3)
    with pytest.raises(linlens.InputError):
        reviewed.influence_on(TEXTS[:1])


def test_two_encoders_of_one_model_are_told_apart(folder):
    both = [linlens.Encoder(folder / "sentence", pool="mean", layer=layer) for layer in (1, 2)]
    names = [one.name for one in linlens.probe(TEXTS, Y, encoder=both, C=1, **QUICK).encoders]
    assert names == [f"{folder / 'sentence'} layer {layer}, mean pooling" for layer in (1, 2)]


def test_words_several_labels_and_cut_texts(folder):
    sentences, tags = tiny.tagged_sentences(40)
    options = {"encoder": folder / "bert", "pool": "mean", "C": 1, **QUICK}
    result = linlens.probe(sentences, tags, **options)
    flat = np.concatenate(tags)
    for labels in (tags, flat):
        judged = linlens.evaluate(result.model, sentences, labels).test
        assert (judged.accuracy, judged.groups) == (result.model.score(sentences, flat), 40)
    assert (result.rows, result.protocol.grouped) == (sum(map(len, sentences)), True)
    many = linlens.probe_many(TEXTS, {"a": Y, "b": Y[::-1]}, interference=False, **options)
    assert many.model.predict(TEXTS[:3]).shape == (3, 2)
    with pytest.warns(UserWarning, match="cut"):
        cut = linlens.probe(
            TEXTS, Y, encoder=linlens.Encoder(folder / "bert", pool="mean", max_length=5), C=1
        )
    assert "were cut short" in cut.verdict.headline


def test_encoders_are_compared_without_the_held_out_rows(folder):
    # The first token of the embedding layer is the same for every text.
    blind, seeing = (linlens.Encoder(folder / "bert", layer=0, pool=how) for how in ("first", "mean"))
    texts, y = [f"{text} {('bad', 'good')[n % 2]} " * 2 for n, text in enumerate(TEXTS)], np.arange(160) % 2
    first = linlens.probe(texts, y, encoder=[blind, seeing], **QUICK)
    assert [(one.chosen, one.tied, one.fastest) for one in first.encoders] == [(False,) * 3, (True,) * 3]
    assert (first.protocol.evaluation, first.model.encoder_.recipe.pool) == ("split", "mean")
    assert min(one.inputs_per_second for one in first.encoders) > 0
    assert "fastest tied" in " ".join(str(first).split())
    held = set(first.predictions.rows.tolist())
    spoiled = [f"{text} film" if row in held else text for row, text in enumerate(texts)]
    second = linlens.probe(spoiled, y, encoder=[blind, seeing], **QUICK)
    assert [one.score for one in second.encoders] == [one.score for one in first.encoders]


def test_from_a_table_of_texts_to_an_evaluated_model(run):
    raw = "t.csv --text body --label y"
    flags = "--pool mean -C 1 --abstain 0.1 --unknown new.csv --no-inspect --no-controls"
    probed = run(f"probe {raw} --encoder @bert,@sentence {flags} -o new.st --json")
    assert [one["name"].rpartition("/")[2] for one in probed["encoders"]] == ["bert", "sentence"]
    assert probed["abstention"]["unknown_rows"] == 40
    run(f"fit {raw} --encoder @gpt2 --pool last --layer 1 -o old.st")
    found = run("evaluate new.st new.csv --text body --label y --against old.st --keep id --json")
    assert found["against"]["score"] == linlens.load("old.st").score(TEXTS[120:], Y[120:])
    assert found["abstention"]["refused"] == linlens.load("new.st").abstains(TEXTS[120:]).mean()
    assert run(f"inspect {raw} --encoder @sentence --against new.csv --json")["features"] == 12


def test_an_id_and_the_whole_text_reach_review_and_evaluate(run):
    table = pd.read_csv("t.csv")
    run("embed @sentence t.csv --text body --label y --pool mean --keep id -o t.npz")
    run("fit t.npz -o m.st")
    for words in (
        "review t.npz",
        "review t.csv --text body --label y --encoder @sentence --keep id",
        "evaluate m.st t.npz",
    ):
        output = f"{words.split()[0]}.csv"  # one command never replaces another's table
        run(f"{words} --csv {output}")
        rows = pd.read_csv(output).sort_values("row")
        assert (rows["id"].tolist(), rows["text"].tolist()) == (table["id"].tolist(), table["body"].tolist())
    assert all(one["kept"] == {"id": f"T-{one['row']}"} for one in run("review t.npz --json")["suspects"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("probe t.csv --text body --label y", "--text needs --encoder"),
        ("probe t.csv --text body --label y --encoder @bert", "declares no pooling"),
        ("probe t.csv --text body --label y --encoder @bert,@gpt2 --nested", "no nested=True"),
        ("fit t.csv --text body --label y --encoder @bert,@gpt2", "takes one --encoder"),
        ("review t.csv --text body --label y --encoder @bert --drop id", "--drop is for features"),
    ],
)
def test_bad_usage_is_refused(run, words, message):
    assert message in run(words, status=2)

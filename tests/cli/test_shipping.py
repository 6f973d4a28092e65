"""From a sweep or a feature file to predictions on raw inputs, as a user runs it."""

import io
import json
import shutil
import wave
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from support.tiny_models import (  # noqa: F401
    SIZES,
    bert,
    cache,
    image_folder,
    reviews,
    saved_image_model,
    tagged_sentences,
    text_model,
    tokenizer,
    write_conllu,
)

import linlens
from linlens.cli import main

TEXTS, Y = reviews(60)


@pytest.fixture(scope="module")
def made(bert, tmp_path_factory):  # noqa: F811
    folder = tmp_path_factory.mktemp("made")
    pd.DataFrame({"id": np.arange(60) + 100, "text": TEXTS, "y": Y}).to_csv(folder / "rows.csv", index=False)
    for name, more in {"one": "--layer 1", "two": "--layer 2", "short": "--layer 1 --max-length 20"}.items():
        words = f"embed {bert} {folder}/rows.csv --text text --label y --pool mean {more} --no-cache"
        assert main([*words.split(), "-o", f"{folder}/{name}.npz"]) == 0
    assert main(["fit", f"{folder}/one.npz", "-o", f"{folder}/model"]) == 0
    return folder


@pytest.fixture
def run(made, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "here"))

    def run(words, status=0):
        capsys.readouterr()
        found, shown = main(words.split()), capsys.readouterr()
        assert found == status, shown.err
        return shown

    return run


def table(shown):
    return pd.read_csv(io.StringIO(shown.out))


@pytest.mark.parametrize("command", ["fit one.npz -C 3", "probe one.npz -C 3 --test-size 0.3"])
def test_a_model_of_a_feature_file_takes_texts(run, command):
    run(f"{command} -o saved")
    wanted = table(run("predict saved one.npz"))
    shown = run("predict saved rows.csv --text text --label y --keep id --html tokens.html")
    assert "accuracy" in shown.err
    np.testing.assert_allclose(table(shown).score, wanted.score, atol=1e-3)
    assert table(shown).id.tolist() == list(range(100, 160))
    assert linlens.load("saved").predict(TEXTS).tolist() == wanted.prediction.tolist()
    assert "50 of 60 texts" in Path("tokens.html").read_text(encoding="utf-8")


def test_another_layers_features_are_refused_and_both_are_named(run):
    refusal = run("predict model two.npz", status=2)
    assert not refusal.out
    assert all(words in refusal.err for words in ("encoder_mismatch", "layer 1, mean", "layer 2, mean"))
    assert "max_length" in run("predict model short.npz", status=2).err
    found = json.loads(run("predict model two.npz --ignore encoder_mismatch --json").out)
    assert [finding["code"] for finding in found["findings"]] == ["encoder_mismatch"]
    np.save("plain.npy", np.load("two.npz")["X"])
    assert "mismatch" not in run("predict model plain.npy").err


def test_reading_like_another_layer_is_refused(run):
    for first in (linlens.load("model"), linlens.read("one.npz")):
        assert not linlens.read("one.npz", like=first).notes
        with pytest.raises(linlens.InputError, match=r"encoder_mismatch.*layer 2, not 1"):
            linlens.read("two.npz", like=first)


@pytest.mark.parametrize("flag", ["--against one.npz", "--model model"])
def test_inspect_compares_the_encoders(run, flag):
    found = json.loads(run(f"inspect two.npz {flag} --json --fail-on error", status=1).out)
    assert found["findings"][0]["code"] == "encoder_mismatch"
    assert found["findings"][0]["evidence"]["differences"] == ["layer"]
    assert "encoder_mismatch" in json.loads(run(f"inspect one.npz {flag} --json").out)["passed"]
    run(f"inspect two.npz {flag} --ignore encoder_mismatch")


def test_what_predict_cannot_know_it_asks_for(run, tmp_path):
    assert "--text COL" in run("predict model rows.csv", status=2).err
    (tmp_path / "plain.txt").write_text("the film was good\nthe cast was dull\n")
    assert "no label that the model knows" in run(f"predict model {tmp_path}/plain.txt", status=2).err
    linlens.save(linlens.LinearSVM().fit(np.load("one.npz")["X"], Y), "bare")
    assert "names no encoder" in run("predict bare rows.csv --text text", status=2).err
    assert "needs logistic" in run("predict bare one.npz --probabilities", status=2).err


def test_a_sweep_saves_its_chosen_cell(run, bert, tmp_path):  # noqa: F811
    lines = tmp_path / "lines.txt"
    lines.write_text(
        "".join(f"{'+1' if y == 'positive' else '-1'} {t}\n" for t, y in zip(TEXTS, Y, strict=True))
    )
    words = f"sweep {bert} rows.csv --text text --label y --layers 1,2 --pools max --transfer rows.csv"
    found = json.loads(run(f"{words} --test rows.csv --random-weights --json -o swept --html s.html").out)
    assert [one["layer"] for one in found["transfer"]["rows.csv"]] == [1, 2]
    predicted = table(run("predict swept rows.csv --text text")).prediction
    assert np.mean(predicted == Y) == found["test"]["accuracy"]
    run(f"sweep {bert} {lines} --layers 1 --pools max -o swept")
    assert {line[:3] for line in run(f"predict swept {lines}").out.splitlines()[1:]} == {"+1,", "-1,"}
    assert "encoder_mismatch" in run("predict swept one.npz", status=2).err
    assert "not kept" in run(f"{words} --pools attention -o swept", status=2).err


def test_images_and_words_come_out_with_their_names(run, bert, tmp_path):  # noqa: F811
    vit, images = saved_image_model(tmp_path / "vit", "vit"), image_folder(tmp_path / "images", 4)
    run(f"embed {vit} {images} --images --pool mean -o images.npz")
    run("fit images.npz -C 100 -o colours")
    found = table(run(f"predict colours {images} --images"))
    assert found.prediction.tolist() == [name.split("/")[0] for name in found.file]
    assert linlens.load("colours").predict([str(images / "red" / "00.png")]).tolist() == ["red"]

    sentences, tags = tagged_sentences(20)
    words = write_conllu(tmp_path / "words.conllu", sentences, tags)
    run(f"embed {bert} {words} --layer 0 --pool first -o words.npz")
    run("fit words.npz -o tagger")
    found = table(run(f"predict tagger {words}"))
    assert found.word.tolist() == np.concatenate(sentences).tolist()
    assert found.prediction.tolist() == table(run("predict tagger words.npz")).prediction.tolist()


def test_probabilities_the_top_classes_and_a_threshold(run):
    X = np.load("one.npz")["X"]
    model = linlens.LogisticRegression().fit(X, np.array(list("abc"))[np.arange(60) % 3])
    linlens.save(model, "three")
    wanted = model.predict_proba(X)
    np.save("X.npy", X)
    np.testing.assert_allclose(
        table(run("predict three X.npy --probabilities")).filter(like="probab"), wanted
    )
    top = table(run("predict three X.npy --top 2"))
    assert list(top) == [
        "prediction",
        "confidence",
        "top_1",
        "top_1_probability",
        "top_2",
        "top_2_probability",
    ]
    assert top.top_2.tolist() == model.classes_[np.argsort(wanted)[:, 1]].tolist()
    np.testing.assert_allclose(top.top_2_probability, np.sort(wanted)[:, 1])

    model = linlens.LogisticRegression().fit(X, Y)
    model.threshold_ = float(np.sort(model.decision_function(X))[-6:-4].mean())
    linlens.save(model, "strict")
    shown = run("predict strict one.npz --probabilities")
    found = table(shown)
    assert (found.prediction == "positive").sum() == 5 < (found.score > 0).sum()
    assert f"accuracy {np.mean(found.prediction == Y):.4f}" in shown.err
    negative = found[found.prediction == "negative"]
    np.testing.assert_allclose(negative.confidence, negative.probability_negative)


def test_many_targets_get_columns_of_their_own(run):
    X = np.random.default_rng(0).normal(size=(50, 2))
    frame = pd.DataFrame(
        {"a": X[:, 0], "b": X[:, 1], "big": np.where(X[:, 0] > 0, "yes", "no"), "up": X[:, 1] > 0.5}
    )
    frame.astype({"up": int}).to_csv("many.csv", index=False)
    run("fit many.csv --label big,up -C 1e4 -o many")
    shown = run("predict many many.csv --probabilities")
    found = table(shown)
    assert "accuracy 1.0000" in shown.err
    assert (found.prediction_big == frame.big).all() and (found.prediction_up == frame.up).all()
    np.testing.assert_allclose(found.probability_up, 1 / (1 + np.exp(-found.score_up)))
    top = table(run("predict many many.csv --top 1"))
    assert top.top_1.tolist() == np.where(found.score_big > found.score_up, "big", "up").tolist()
    assert json.loads(run("predict many many.csv --json").out)["targets"] == ["big", "up"]

    linlens.save(linlens.Ridge(1e6).fit(X, X * [2, 3]), "numbers")
    np.save("X.npy", X)
    found = table(run("predict numbers X.npy"))
    np.testing.assert_allclose(found[["prediction_0", "prediction_1"]], X * [2, 3], atol=1e-4)


def test_a_test_set_or_a_shard_from_another_layer(run):
    found = json.loads(run("probe one.npz --test two.npz -C 1 --json", status=1).out)
    assert found["findings"][0]["code"] == "encoder_mismatch" and found["verdict"]["code"] == "no_evidence"
    Path("shards").mkdir()
    for number in range(2):
        shutil.copy("two.npz", f"shards/part-{number}.npz")
    assert "encoder_mismatch" in run("predict model shards", status=2).err


@pytest.mark.parametrize(
    ("flags", "asked"),
    [("--spans start,end", "--spans"), ("--positions at", "--positions"), ("--pair also", "--pair")],
)
def test_spans_positions_and_pairs_from_the_sweep_to_predict(run, bert, flags, asked):  # noqa: F811
    words = np.where(Y == "positive", "good", "dull")
    texts = [f"{word} {text}" for word, text in zip(words, TEXTS[::-1], strict=True)]
    rows = pd.DataFrame({"text": texts, "also": words, "start": 0, "end": 4, "at": 1, "y": Y})
    rows.to_csv("t.csv", index=False)
    run(f"sweep {bert} t.csv --text text --label y {flags} --layers 0 --pools mean -o swept")
    assert table(run(f"predict swept t.csv --text text {flags} --keep y")).eval("prediction == y").all()
    assert asked in run("predict swept t.csv --text text", status=2).err


def test_a_role_of_a_chat_from_the_sweep_to_predict(run):
    tokens = tokenizer(encoder=False)
    tokens.chat_template = "{% for m in messages %}{{ m.role }} {{ m.content }} [END] {% endfor %}"
    for part in (text_model("gpt2"), tokens):
        part.save_pretrained("chatty")
    answers = np.where(Y == "positive", "good", "dull")
    chats = [
        [{"role": "user", "content": text}, {"role": "assistant", "content": answer}]
        for text, answer in zip(TEXTS[::-1], answers, strict=True)
    ]
    pd.DataFrame({"chat": map(json.dumps, chats), "y": Y}).to_csv("t.csv", index=False)
    run("sweep chatty t.csv --text chat --chat --role assistant --label y --layers 0 --pools mean -o swept")
    assert table(run("predict swept t.csv --text chat")).prediction.tolist() == Y.tolist()
    assert linlens.load("swept").predict(chats).tolist() == Y.tolist()
    assert "pools assistant" in run("predict swept t.csv --text chat --role user", status=2).err


def test_sounds_from_the_sweep_to_predict(run):
    pytest.importorskip("soundfile")
    torch.manual_seed(0)
    sizes = {"conv_dim": [8, 8], "conv_kernel": [10, 4], "conv_stride": [5, 4], "num_conv_pos_embeddings": 4}
    config = transformers.Wav2Vec2Config(**SIZES, **sizes, num_conv_pos_embedding_groups=2)
    for part in (transformers.Wav2Vec2Model(config), transformers.Wav2Vec2FeatureExtractor()):
        part.save_pretrained("ears")
    rng = np.random.default_rng(0)
    for number in range(40):
        name, pitch = [("high", 2.0), ("low", 0.1)][number % 2]
        samples = np.sin(pitch * rng.uniform(0.9, 1.1) * np.arange(400 + 100 * (number % 3)))
        Path("sounds", name).mkdir(parents=True, exist_ok=True)
        with wave.open(f"sounds/{name}/{number}.wav", "wb") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            file.writeframes((2e4 * samples).astype("<i2").tobytes())
    assert "sounds" in run("sweep ears sounds --audio --layers 1 --pools mean -o swept").out
    found = table(run("predict swept sounds --audio"))
    assert found.prediction.tolist() == [name.split("/")[0] for name in found.file] and len(found) == 40
    model = linlens.load("swept")
    assert model.predict([samples]).tolist() == model.predict(samples[None]).tolist() == ["low"]


@pytest.mark.parametrize(
    ("content", "flags", "empty"),
    [
        ("a,flag\n0.1,True\n,\n0.2,False\n", "flags --missing drop", [False, True, False]),
        ("a,flag\n0.1,True\n,\n,\n", "flags --missing drop", [False, True, True]),
        ("a,flag,y\n0.1,True,\n0.2,False,1\n", "flags", [False, False]),
        ("id,text\n1,good\n2,\n4,bad\n", "model --text text", [False] * 3),
        ("text,y\ngood,positive\nbad,\n", "model --text text", [False] * 2),
    ],
    ids=range(5),
)
def test_a_row_comes_out_for_each_that_went_in(run, content, flags, empty):
    Path("train.csv").write_text("a,flag,y\n0.1,True,1\n0.2,False,0\n0.3,True,1\n0.4,False,0\n")
    run("fit train.csv --label y --one-hot flag -o flags")
    Path("new.csv").write_text(content)
    model, _, flags = flags.partition(" ")
    assert table(run(f"predict {model} new.csv {flags}")).score.isna().tolist() == empty
    found = json.loads(run(f"predict {model} new.csv {flags} --json").out)
    assert [score is None for score in found["scores"]] == empty


@pytest.mark.parametrize("trained_on", ["csv", "parquet"])
def test_a_table_gives_the_same_scores_in_every_format(run, trained_on):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=40).round(3), "flag": rng.random(40) < 0.5})
    frame = frame.assign(size=rng.choice([1.0, 2.0, 2.5], 40), kind=rng.choice(["x", "y"], 40))
    frame["y"] = frame.flag ^ (frame["size"] == 1)
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet")
    frame.to_json("t.jsonl", orient="records", lines=True)
    frame.to_feather("t.arrow")
    run(f"fit t.{trained_on} --label y --one-hot flag,size,kind -o tabular")
    wanted = table(run(f"predict tabular t.{trained_on}"))
    for suffix in ("csv", "parquet", "jsonl", "arrow"):
        np.testing.assert_allclose(table(run(f"predict tabular t.{suffix}")).score, wanted.score)


def test_every_verdict_on_cut_texts_says_so(run, bert):  # noqa: F811
    embed = f"embed {bert} rows.csv --text text --label y --pool mean --max-length 4 --no-cache -o"
    run(f"{embed} cut.npz"), run(f"{embed} again.npz"), run("fit cut.npz -o cut.model")
    said = "of the inputs were cut short"
    for words, count in {
        "evaluate cut.model rows.csv --text text --label y": "60",
        "evaluate cut.model cut.npz": "Some",
        "transfer cut.npz again.npz": "Some",
    }.items():
        assert f"{count} {said}" in json.loads(run(f"{words} --json").out)["verdict"]["headline"]
    assert said not in run("evaluate model rows.csv --text text --label y --json").out
    model = linlens.load("cut.model")
    for _ in range(2):
        with pytest.warns(UserWarning, match="were cut"):
            assert f"60 {said}" in linlens.evaluate(model, TEXTS, Y).verdict.headline
    with pytest.warns(UserWarning, match="were cut"):
        encoder = linlens.Encoder(bert, pool="mean", max_length=4)
        many = linlens.probe_many(TEXTS, {"a": Y, "b": np.roll(Y, 1)}, encoder=encoder, C=1, controls=False)
    assert said in many.notes[-1] and all(said in one.verdict.headline for one in many.results.values())


def test_a_file_that_two_models_read_has_its_notes_once(run):
    notes = run("evaluate model rows.csv --text text --label y --against model").err.splitlines()
    assert sum("left out the column 'id'" in line for line in notes) == 1


@pytest.mark.parametrize(
    "command",
    [
        "embed {} gaps.csv --pool mean -o gaps.npz",
        "sweep {} gaps.csv --layers 1 --pools mean",
        "probe gaps.csv --encoder {} --pool mean -C 1",
    ],
)
def test_an_empty_text_is_named_by_its_row_in_the_file(run, bert, command):  # noqa: F811
    rows = pd.DataFrame({"text": TEXTS, "y": Y}).astype(object)
    rows.loc[[1, 2], "y"], rows.loc[7, "text"] = None, ""
    rows.to_csv("gaps.csv", index=False)
    assert "are empty (rows 7)" in run(f"{command.format(bert)} --text text --label y --missing drop").err


def test_every_shard_keeps_its_whole_texts(run, bert):  # noqa: F811
    Path("shards").mkdir()
    texts = [text + " very" * 50 * (row % 7 == 3) for row, text in enumerate(TEXTS)]
    for part, rows in enumerate((slice(3), slice(3, 30), slice(30, 60))):
        pd.DataFrame({"text": texts[rows], "y": Y[rows]}).to_csv("part.csv", index=False)
        run(f"embed {bert} part.csv --text text --label y --pool mean -o shards/part-{part}.npz")
    data = linlens.read("shards")
    assert data.texts == texts and not any("long_texts" in note for note in data.notes)


def test_plain_lines_of_unknown_inputs_do_not_lose_their_first_word(run, bert):  # noqa: F811
    Path("plain.txt").write_text("".join(f"{word} {text}\n" for word in ("how", "why") for text in TEXTS))
    Path("marked.txt").write_text("".join(f"oos {text}\n" for text in TEXTS))
    probe = f"probe rows.csv --text text --label y --encoder {bert} --pool mean -C 1 --no-controls"
    probe += " --abstain 0.1 --unknown"
    assert "reads as 'label text' lines" in run(f"{probe} plain.txt", 2).err
    sweep = f"sweep {bert} rows.csv --text text --label y --false-positive-rate 0.1 --background plain.txt"
    assert "reads as 'label text' lines" in run(sweep, 2).err
    assert json.loads(run(f"{probe} marked.txt --json").out)["abstention"]["unknown_rows"] == 60


def test_a_cell_is_found_by_its_layer_as_that_was_asked_for(bert):  # noqa: F811
    options = {"pools": ["mean"], "cache": False, "folds": 1}
    for layers in (None, [1, -1]):
        result = linlens.sweep(bert, TEXTS, Y, layers=layers, **options)
        assert result.cell(-1, "mean") is result.cells[-1]
    named = linlens.sweep(bert, TEXTS, Y, layers=["encoder.layer.1"], **options)
    assert named.cell("encoder.layer.1", "mean") is named.best
    with pytest.raises(KeyError, match="it has the layers 1 and the poolings mean"):
        linlens.sweep(bert, TEXTS, Y, layers=[1], **options).cell(-1, "mean")

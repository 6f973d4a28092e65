"""`Encoder`, and the model file that carries one: raw inputs in, and the features' own answers out."""

import json
import pickle
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from safetensors import safe_open
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support.tiny_models import (  # noqa: F401
    alone,
    bert,
    cache,
    reviews,
    saved_text_model,
    text_model,
    tokenizer,
)

import linlens
import linlens.torch
from linlens import Encoder, InputError, LogisticRegression, load, save
from linlens.files.model_file import read_model_file, write_model_file

TEXTS, Y = reviews(40)


def states(texts, layer):
    """From transformers alone."""
    model, tokens = text_model("bert"), tokenizer(encoder=True)
    return [alone(model, tokens, text)[layer] for text in texts]


FEATURES = np.array([each.mean(0) for each in states(TEXTS, 1)])


@pytest.fixture
def loads(monkeypatch):
    """The keywords of every load of a model."""
    calls, original = [], transformers.AutoModel.from_pretrained

    def counting(*arguments, **keywords):
        calls.append(keywords)
        return original(*arguments, **keywords)

    monkeypatch.setattr(transformers.AutoModel, "from_pretrained", counting)
    return calls


@pytest.fixture(scope="module")
def saved(bert, tmp_path_factory):  # noqa: F811
    path = tmp_path_factory.mktemp("saved") / "model"
    save(make_pipeline(Encoder(bert, pool="mean", layer=-2), LogisticRegression()).fit(TEXTS, Y), path)
    return path


def test_threads_share_one_load_and_leave_no_files(bert, cache, loads, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    encoder = Encoder(bert, pool="mean", layer=1)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda text: encoder.transform([text]), TEXTS))
    np.testing.assert_allclose(np.concatenate(found), FEATURES, atol=1e-5)
    assert len(loads) == 1
    assert not cache.exists() and not list(tmp_path.glob("linlens*"))


def test_a_search_loads_once_and_a_changed_parameter_counts(bert, loads):  # noqa: F811
    encoder = Encoder(bert, pool="mean", layer=1)
    scores = cross_val_score(make_pipeline(encoder, LogisticRegression()), TEXTS, Y, cv=3)
    assert scores.tolist() == cross_val_score(LogisticRegression(), FEATURES, Y, cv=3).tolist()
    assert len(loads) == 1
    changed = clone(encoder).set_params(pool="first")
    np.testing.assert_allclose(changed.transform(TEXTS[:1])[0], states(TEXTS[:1], 1)[0][0], atol=1e-5)
    np.testing.assert_allclose(encoder.transform(TEXTS), FEATURES, atol=1e-5)


def test_a_column_of_a_frame_and_a_pickle(bert):  # noqa: F811
    frame = pd.DataFrame({"text": TEXTS, "other": 1.0}, index=np.arange(40)[::-1])
    columns = make_column_transformer((Encoder(bert, pool="mean", layer=1), ["text"])).fit(frame)
    pickled = pickle.dumps(columns)
    assert len(pickled) < 5000
    np.testing.assert_allclose(pickle.loads(pickled).transform(frame), FEATURES, atol=1e-5)


def test_a_loaded_model_takes_texts_and_features_alike(saved, loads):
    model, peer = load(saved), LogisticRegression().fit(FEATURES, Y)
    for matrix in (FEATURES, FEATURES.tolist(), sparse.csr_array(FEATURES), pd.DataFrame(FEATURES)):
        np.testing.assert_allclose(model.predict_proba(matrix), peer.predict_proba(FEATURES), atol=1e-4)
    assert not loads and (model.C, model.classes_.tolist()) == (1, ["negative", "positive"])
    for texts in (TEXTS, np.array(TEXTS), pd.Series(TEXTS), pd.DataFrame({"text": TEXTS})):
        np.testing.assert_allclose(model.predict_proba(texts), peer.predict_proba(FEATURES), atol=1e-4)
    assert model.score(TEXTS, Y) == peer.score(FEATURES, Y) and len(loads) == 1
    assert pickle.loads(pickle.dumps(model)).predict(TEXTS).tolist() == peer.predict(FEATURES).tolist()
    with pytest.raises(InputError, match="one str"):
        model.predict("a film")
    with pytest.raises(InputError, match="3 features"):
        model.predict(FEATURES[:, :3])


def test_a_threshold_that_is_set_decides(saved):
    model = load(saved)
    model.threshold_ = 50.0
    assert set(model.predict(FEATURES)) == {"negative"}


def test_token_ids_are_no_features_and_one_chat_is_no_list(saved):
    ids = np.ones(FEATURES.shape, int)
    for given in (ids, ids.tolist(), torch.from_numpy(ids)):
        with pytest.raises(InputError, match="token ids"):
            load(saved).predict(given)
    with pytest.raises(InputError, match=r"Pass \[chat\]"):
        load(saved).predict([{"role": "user", "content": "good"}])


def test_a_chat_that_is_cut_still_ends_where_the_answer_begins():
    model, tokens = text_model("llama"), tokenizer(encoder=False)
    tokens.chat_template = "{{ messages[0].content }} [END] {% if add_generation_prompt %}that is{% endif %}"
    encoder = Encoder(model, pool="last", processor=tokens, max_length=8)
    with pytest.warns(UserWarning, match="cut to 8"):
        found = encoder.transform([[{"role": "user", "content": "a film " * 9}]])
    np.testing.assert_allclose(
        found[0], alone(model, tokens, "a film a film a [END] that is")[-1][-1], atol=1e-5
    )


def test_the_file_names_the_layer_by_its_number(saved, bert):  # noqa: F811
    with safe_open(saved, "np") as file:
        assert file.metadata()["format_version"] == "3"
        encoder = json.loads(file.metadata()["linlens.model"])["encoder"]
    assert (encoder["model"], encoder["layer"], encoder["pool"]) == (str(bert), 1, "mean")


def test_steps_between_the_encoder_and_the_weights(bert, tmp_path):  # noqa: F811
    model = make_pipeline(Encoder(bert, pool="mean", layer=1), StandardScaler(), linlens.Ridge())
    save(model.fit(TEXTS, FEATURES[:, 0]), tmp_path / "first")
    save(load(tmp_path / "first"), tmp_path / "second")
    for given in (TEXTS, FEATURES):
        np.testing.assert_allclose(load(tmp_path / "second").predict(given), model.predict(TEXTS), atol=1e-4)


def test_fitting_again_on_a_matrix_forgets_the_encoder(saved, tmp_path):
    model = load(saved).fit(TEXTS[:20], Y[:20])
    save(model, tmp_path / "texts")
    assert load(tmp_path / "texts").predict(TEXTS).tolist() == model.predict(FEATURES).tolist()
    save(model.fit(-FEATURES, Y), tmp_path / "matrix")
    assert "encoder" not in read_model_file(tmp_path / "matrix")[0]
    with pytest.raises(InputError, match="encoder is not known"):
        model.predict(TEXTS)


def test_a_folder_may_move_but_not_change(bert, tmp_path):  # noqa: F811
    folder = shutil.copytree(bert, tmp_path / "here")
    model = make_pipeline(Encoder(folder, pool="mean"), LogisticRegression()).fit(TEXTS, Y)
    save(model, tmp_path / "model")
    moved = folder.rename(tmp_path / "there")
    with pytest.raises(InputError, match="encoder="):
        load(tmp_path / "model").predict(TEXTS)
    assert load(tmp_path / "model", encoder=moved).predict(TEXTS).tolist() == model.predict(TEXTS).tolist()
    save(load(tmp_path / "model", encoder=moved), tmp_path / "again")
    assert load(tmp_path / "again").predict(TEXTS).tolist() == model.predict(TEXTS).tolist()
    with pytest.raises(InputError, match="expected a folder"):
        load(tmp_path / "model", encoder=text_model("bert", seed=1))
    saved_text_model(folder, seed=1)
    with pytest.raises(InputError, match="encoder_mismatch"):
        load(tmp_path / "model").predict(TEXTS)


def test_a_model_in_memory_works_but_cannot_be_named(tmp_path):
    encoder = Encoder(text_model("bert"), pool="mean", layer=1, processor=tokenizer(encoder=True))
    np.testing.assert_allclose(encoder.transform(TEXTS), FEATURES, atol=1e-5)
    with pytest.raises(InputError, match="already loaded"):
        save(make_pipeline(encoder, LogisticRegression()).fit(TEXTS, Y), tmp_path / "model")


def test_only_the_caller_can_allow_a_repositorys_code(saved, loads, tmp_path):
    description, tensors = read_model_file(saved)
    description["encoder"] |= {"trust_remote_code": True, "cache": str(tmp_path / "elsewhere")}
    write_model_file(tmp_path / "edited", description, tensors, 2)
    load(tmp_path / "edited").predict(TEXTS[:1])
    trusted = load(tmp_path / "edited", trust_remote_code=True)
    trusted.predict(TEXTS[:1])
    save(trusted, tmp_path / "again")
    assert [call["trust_remote_code"] for call in loads] == [False, True]
    assert b"trust_remote_code" not in (tmp_path / "again").read_bytes()
    assert not (tmp_path / "elsewhere").exists()


def test_each_token_gets_the_probes_score_of_its_own_state(saved):
    model, text = load(saved), "The films  was good"
    found = model.score_tokens(text)
    assert found.tokens == ("", "The", "film", "s", "was", "good", "")
    wanted = states([text], 1)[0] @ model.coef_[0] + model.intercept_
    np.testing.assert_allclose(found.scores, wanted, atol=1e-4)
    assert found.scores.mean() == pytest.approx(model.decision_function([text])[0], abs=1e-4)
    assert found.label == "positive" and "good" in str(found)
    np.testing.assert_array_equal(model.score_tokens(text, label="negative").evidence, -found.evidence)
    assert json.loads(json.dumps(found.to_dict()))["offsets"][2] == [4, 8]
    with pytest.raises(InputError, match="expected one of 'negative', 'positive'"):
        model.score_tokens(text, label="good")


class Shown(HTMLParser):
    """The page's tags, and the characters of its highlighted paragraph."""

    def __init__(self, page):
        super().__init__()
        self.tags, self.text, self.inside = [], "", False
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.inside |= ("class", "highlighted") in attributes

    def handle_endtag(self, tag):
        self.inside &= tag != "p"

    def handle_data(self, data):
        self.text += data * self.inside


@pytest.mark.parametrize(
    "text", ['good <script>x()</script> &amp; "><b>{{ 1 }} $a$\n猫 é', "", "a film " * 1000], ids=range(3)
)
def test_highlighted_text_stays_text(saved, text, tmp_path):
    found = load(saved).score_tokens(text)
    for page in (found._repr_html_(), found.to_html(tmp_path / "page.html").read_text(encoding="utf-8")):
        shown = Shown(page)
        assert shown.text == text
        assert "script" not in shown.tags and shown.tags.count("mark") == sum(map(bool, found.tokens))
    assert "".join(found.tokens) == "".join(text.split())


def test_a_loaded_model_serves_the_other_tools(saved):
    model = load(saved)
    wanted = model.decision_function(FEATURES)
    np.testing.assert_allclose(linlens.Hyperplane.from_model(model).scores(FEATURES), wanted, atol=1e-4)
    linear = linlens.torch.to_linear(model)(torch.from_numpy(FEATURES))
    np.testing.assert_allclose(linear.detach().ravel(), wanted, atol=1e-4)
    np.testing.assert_allclose(model.signed_distance(TEXTS), wanted / np.linalg.norm(model.coef_), atol=1e-4)
    codes = [
        [finding.code for finding in linlens.inspect(FEATURES, Y, model=one).findings]
        for one in (model, model.estimator_)
    ]
    assert codes[0] == codes[1]


def test_many_targets_behind_an_encoder(bert, tmp_path):  # noqa: F811
    labels = pd.DataFrame({"liked": Y == "positive", "long": [len(text) > 28 for text in TEXTS]}).astype(int)
    model = make_pipeline(Encoder(bert, pool="mean", layer=1), LogisticRegression(10)).fit(TEXTS, labels)
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(TEXTS), model.predict(TEXTS))
    found = loaded.score_tokens(TEXTS[0], label="long")
    assert found.evidence.mean() == pytest.approx(model.decision_function(TEXTS[:1])[0, 1], abs=1e-4)
    assert "for long" in str(found)

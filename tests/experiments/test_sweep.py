import json
import pickle

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support.tiny_models import (  # noqa: F401
    bert,
    cache,
    reviews,
    tagged_sentences,
    text_model,
    tokenizer,
)
from torch import nn

import linlens
from linlens.data.target import Target
from linlens.errors import InputError
from linlens.evaluation.examples import Examples, examples_of
from linlens.evaluation.input_sets import Sets
from linlens.evaluation.inputs import probe_target
from linlens.evaluation.settings import checked_settings
from linlens.experiments.sweep.baselines import word_scores
from linlens.experiments.sweep.setup import Setup


class Square(nn.Module):
    def forward(self, x):
        return x * x


class Stages(nn.Module):
    """The size of the last token's first coordinate is linear only after `square`, and gone after `erase`."""

    def __init__(self):
        super().__init__()
        self.start, self.square, self.erase = nn.Identity(), Square(), nn.Linear(4, 4)
        self.erase.weight.data = torch.diag(torch.tensor([0.0, 1, 1, 1]))

    def forward(self, x):
        return self.erase(self.square(self.start(x)))


def planted(count, seed=0):
    x = np.random.default_rng(seed).normal(size=(count, 6, 4)).astype(np.float32)
    return x, (np.abs(x[:, -1, 0]) > 0.67).astype(int)


@pytest.fixture(scope="module")
def found():
    return linlens.sweep(Stages(), *planted(600), folds=1)


def test_finds_the_planted_layer_and_pooling(found):
    assert (found.best.layer, found.best.pool) == (1, "last")
    assert [layer.name for layer in found.layers] == ["start", "square", "erase"]
    assert [(cell.layer, cell.pool) for cell in found.cells][:5] == [
        *((0, p) for p in found.pools),
        (1, "mean"),
    ]
    assert found.test.accuracy > 0.93
    assert found.controls["layer_0"].advantage.interval[0] > 0.2
    assert "bag_of_words" not in found.controls
    assert not any(cell.tied for cell in found.cells)
    assert "accessible at layer 1 (square) with last pooling" in found.verdict.headline
    assert "C were chosen on 96 of the training rows" in found.probe.protocol.description
    assert (found.train_rows, found.validation_rows, found.test_rows) == (384, 96, 120)


def test_the_test_score_is_that_of_an_independent_refit(found):
    x, y = planted(600)
    X, held = (x[:, -1] ** 2).astype(float), np.isin(np.arange(600), found.probe.predictions.rows)
    peer = make_pipeline(StandardScaler(), LogisticRegression(C=found.best.C, solver="newton-cholesky"))
    assert found.test.accuracy == peer.fit(X[~held], y[~held]).score(X[held], y[held])


def test_the_test_rows_have_no_say_in_the_choice(found):
    x, y = planted(600)
    x[found.probe.predictions.rows] = planted(120, seed=1)[0] * 3
    changed = linlens.sweep(Stages(), x, y, folds=1)
    assert [(cell.accuracy, cell.C) for cell in changed.cells] == [(c.accuracy, c.C) for c in found.cells]
    assert (changed.probe.C, changed.probe.train_score) == (found.probe.C, found.probe.train_score)
    assert changed.test.accuracy < 0.7


@pytest.mark.parametrize(("folds", "flattered"), [(1, 0.6), (None, 0.55)])
def test_with_shuffled_labels_the_reported_score_is_at_chance(folds, flattered):
    results = [
        linlens.sweep(
            Stages(), planted(200, seed)[0], np.arange(200) % 2, test_size=0.5, seed=seed, folds=folds
        )
        for seed in range(6)
    ]
    # The winner on validation rows is flattered. 600 test rows have a standard error of 0.02.
    assert np.mean([max(cell.accuracy for cell in result.cells) for result in results]) > flattered
    assert np.mean([result.test.accuracy for result in results]) == pytest.approx(0.5, abs=0.05)
    assert {result.verdict.code for result in results} == {"no_evidence"}


@pytest.mark.parametrize(("width", "classes"), [(4, 2), (300, 3), (300, 0)])
def test_on_few_rows_a_cell_is_cross_validated_as_scikit_learn_would(width, classes):
    """Wide cells are fitted on their kernel matrix."""
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(150, 3)) @ rng.normal(size=(3, width)) + rng.normal(size=(150, width))).astype("f4")
    y = x[:, 0] + x[:, 1] + rng.normal(size=150)
    y = np.digitize(y, np.quantile(y, np.arange(1, classes) / classes)) if classes else y
    test, loss = (x[120:], y[120:]), "logistic" if classes else "squared"
    result = linlens.sweep(
        nn.Sequential(nn.Identity()), x[:120], y[:120], test=test, transfer={"t": test}, loss=loss
    )
    settings = checked_settings(test_size=None, tol=1e-3, seed=0, loss=loss)
    setup = Setup.of(
        Sets(*[examples_of(probe_target(y[:120], 120, settings, as_classes=False))] * 2), settings
    )
    X, cell = StandardScaler().fit(x[:120]).transform(x.astype(float)), result.best
    peer = LogisticRegression(C=cell.C, tol=1e-8) if classes else Ridge(1 / (2 * cell.C))
    held = cross_val_predict(
        peer, X[:120], y[:120], cv=setup.folds, method="predict" + "_proba" * bool(classes)
    )
    wanted = log_loss(y[:120], held) if classes else np.mean((held - y[:120]) ** 2)
    assert (result.folds, result.train_rows, result.validation_rows) == (5, 120, 120)
    assert cell.loss == pytest.approx(wanted, rel=0.02) and "in 5 folds" in str(result)
    elsewhere = cell.transfer["t"].accuracy if classes else cell.transfer["t"].r2
    assert elsewhere == pytest.approx(peer.fit(X[:120], y[:120]).score(X[120:], y[120:]), abs=0.04)
    assert result.test.score == pytest.approx(
        linlens.probe(x[:120], y[:120], test=test, loss=loss).test.score
    )


class Noisy(nn.Module):
    def forward(self, x):
        return x[:, :1] + x[:, 1:] / 8


def test_among_tied_cells_the_lower_loss_wins():
    """Both layers are right on nearly all of so few rows, but the noisy one is less sure."""
    net = nn.Sequential(nn.Identity(), Noisy())
    for seed in range(3):
        rng, y = np.random.default_rng(seed), np.arange(60) % 2
        x = np.c_[2.0 * y + rng.normal(size=60) / 20, rng.normal(size=60) * 3].astype("f4")
        result = linlens.sweep(net, x, y, layers=["1", "0"], seed=seed)
        assert result.cells[0].tied and result.best.loss < result.cells[0].loss
        assert "tied " in str(result) and "mean at layer 0" in str(result)


def test_any_cell_gives_the_model_that_a_sweep_of_it_alone_gives(bert, tmp_path):  # noqa: F811
    texts, y = reviews(120)
    options = {"false_positive_rate": 0.2, "cache": False}
    result = linlens.sweep(bert, texts, y, layers=[1, 2], pools=["mean", "max"], **options)
    cell = next(cell for cell in result.cells if cell is not result.best)
    alone = linlens.sweep(bert, texts, y, layers=[cell.layer], pools=[cell.pool], **options).model
    linlens.save(cell.model, tmp_path / "model")
    loaded = linlens.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.decision_function(texts), alone.decision_function(texts), atol=1e-3)
    assert (
        loaded.threshold_ == pytest.approx(alone.threshold_, abs=1e-3) and result.best.model is result.model
    )
    other = next(at for at, each in enumerate(result.cells) if each not in (cell, result.best))
    with pytest.raises(InputError, match="does not keep the inputs"):
        pickle.loads(pickle.dumps(result)).cells[other].model  # noqa: B018
    texts.reverse()
    with pytest.raises(InputError, match="have changed"):
        result.cells[other].model  # noqa: B018


def test_json_and_the_report(found, tmp_path):
    data = json.loads(json.dumps(found.to_dict(), allow_nan=False))
    assert (data["schema"], data["best"]["layer"], data["best"]["pool"]) == (1, 1, "last")
    assert data["test"]["interval"][0] < data["test"]["accuracy"] <= data["test"]["interval"][1]
    assert {"majority", "shuffled_labels", "mean_difference", "layer_0"} <= set(data["controls"])
    assert data["reproduce"]["call"] == "linlens.sweep(model, inputs, y, folds=1)"
    assert "square" in found.to_html(tmp_path / "sweep.html").read_text()


def test_layer_0_is_a_baseline_even_when_it_is_no_candidate():
    result = linlens.sweep(
        Stages(), *planted(200), layers=["erase", "square"], pools=["last"], test=planted(50, 1)
    )
    assert [(layer.layer, layer.name) for layer in result.layers] == [(0, "erase"), (1, "square")]
    assert (result.best.layer, result.test_rows, result.extraction.rows) == (1, 50, 250)
    assert result.controls["layer_0"].score < 0.75 < result.test.accuracy


def test_attention_finds_a_token_that_no_fixed_pooling_does():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(600, 12, 6)).astype(np.float32), np.arange(600) % 2
    marked = np.arange(600), rng.integers(12, size=600)
    x[:, :, 0] *= 0.1
    x[*marked, 0], x[*marked, 1] = 1, y - 0.5
    result = linlens.sweep(nn.Sequential(nn.Identity()), x, y, pools=["mean", "max", "attention"])
    assert result.best.pool == "attention"
    assert max(cell.accuracy for cell in result.cells[:2]) < 0.75
    assert result.test.accuracy > 0.85


def test_texts_get_a_bag_of_words_and_fill_the_cache_for_embed(bert):  # noqa: F811
    texts, y = reviews(150)
    result = linlens.sweep(bert, texts, y, layers=[-1], pools=["mean", "attention"], test=reviews(40, seed=1))
    assert result.controls["bag_of_words"].score == 1
    assert result.layers[0].normalized
    again = linlens.sweep(bert, texts, y, layers=[2], pools=["mean"], test=reviews(40, seed=1))
    assert again.extraction.from_cache == 190
    predicted = again.probe.model.predict(linlens.embed(bert, reviews(40, seed=1)[0], layer=2, pool="mean"))
    assert np.mean(predicted == reviews(40, seed=1)[1]) == again.test.accuracy


def test_words_are_grouped_and_get_selectivity_and_the_first_token_finding():
    model, (sentences, tags) = text_model("gpt2"), tagged_sentences(80)
    model.wpe.weight.data[0, 7] = 500
    options = {"processor": tokenizer(encoder=False), "layers": [0, 1], "pools": ["last"]}
    result = linlens.sweep(model, sentences, tags, skip_first=False, **options)
    sentence = np.repeat(np.arange(80), [len(words) for words in sentences])
    held = np.isin(np.arange(len(sentence)), result.probe.predictions.rows)
    assert not set(sentence[held]) & set(sentence[~held])
    assert result.selectivity.value == pytest.approx(
        result.test.accuracy - result.controls["control_task"].score
    )
    assert result.controls["bag_of_words"].score == 1  # here a word has one tag
    assert all(cell.selectivity is not None for cell in result.cells)
    control = result.figures()["layers"].axes[0].lines[1].get_ydata()
    assert list(control) == [cell.accuracy - cell.selectivity.value for cell in result.cells]
    finding = result.cell(1, "last").findings[0]
    assert (finding.code, finding.features) == ("first_token", (7,))
    assert finding.rows == tuple(np.searchsorted(sentence, np.arange(80)))
    assert "outlier_rows" in finding.explains
    mended = linlens.sweep(model, sentences, np.concatenate(tags), skip_first=True, **options)
    assert not {"first_token", "outlier_rows"} & {
        each.code for cell in mended.cells for each in cell.findings
    }


def test_a_word_gets_its_usual_label_and_a_new_word_that_of_the_rare_ones():
    def words(types, labels):
        return Examples(Target.of_codes(np.array(labels), np.arange(3)), None, types=np.array(types))

    train = words([0, 0, 0, 0, 0, 1, 1, 2, 3], [0, 0, 0, 0, 1, 0, 2, 2, 2])
    assert word_scores(train, words([0, 1, 4], [0, 0, 0])).argmax(1).tolist() == [0, 2, 2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": ["a", "b"]}, "2 values for 40 rows"),
        ({"y": ["a"] * 40}, "one class"),
        ({"y": np.linspace(0, 1, 40)}, "pass loss='squared'"),
        ({"groups": [0] * 40}, "too few groups"),
        ({"folds": 0}, "whole number from 1"),
        ({"pools": ["attention"], "folds": 3}, "needs folds=1"),
        ({"pools": ["peak"], "y": np.arange(40) % 3}, "needs two classes"),
        ({"background": ["good"]}, "Pass false_positive_rate"),
        ({"background": ["good", "bad", "good"], "false_positive_rate": 0.1}, "at least 9 inputs.* are 2"),
        ({"false_positive_rate": 0.01}, "at least 99 negative rows"),
        ({"pools": []}, "No poolings"),
        ({"pools": ["cls"]}, "The pooling is 'cls'"),
        ({"layers": [0, "pooler"]}, "not both"),
        ({"test": ["good"]}, r"expected \(inputs, y\)"),
        ({"test": ([["good"]], ["positive"])}, "a row per word"),
        ({"sites": ["head"]}, "expected some of residual, heads, mlp"),
        ({"transfer": [["good"], ["positive"]]}, "expected a dict"),
        ({"transfer": {"other": (["good"], ["yes"])}}, "transfer set other's y has the labels 'yes'"),
        ({"spans": [(0, 1)] * 40, "test": (["good"], ["positive"])}, "both or neither"),
        ({"positive": "good"}, "expected one of the labels"),
        ({"class_weight": {"good": 2}}, "good"),
        ({"loss": "squared"}, "number"),
        ({"inputs": [["a", "film"], ["good"]], "y": [["X"], ["N", "A"]]}, "1 values for sentence 0"),
    ],
)
def test_bad_input_is_refused_before_the_extraction(bert, cache, change, message):  # noqa: F811
    texts, y = reviews(40)
    with pytest.raises(InputError, match=message):
        linlens.sweep(bert, **{"inputs": texts, "y": y} | change)
    assert not cache.exists()

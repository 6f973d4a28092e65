import json

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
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
from linlens.evaluation.examples import Examples
from linlens.experiments.sweep.baselines import word_scores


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
    return linlens.sweep(Stages(), *planted(600))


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
    changed = linlens.sweep(Stages(), x, y)
    assert [(cell.accuracy, cell.C) for cell in changed.cells] == [(c.accuracy, c.C) for c in found.cells]
    np.testing.assert_allclose(changed.probe.model.coef_, found.probe.model.coef_, rtol=1e-9)
    assert changed.test.accuracy < 0.7


def test_with_shuffled_labels_the_reported_score_is_at_chance():
    results = [
        linlens.sweep(Stages(), planted(200, seed)[0], np.arange(200) % 2, test_size=0.5, seed=seed)
        for seed in range(6)
    ]
    # The winner on validation rows is flattered. 600 test rows have a standard error of 0.02.
    assert np.mean([result.best.accuracy for result in results]) > 0.6
    assert np.mean([result.test.accuracy for result in results]) == pytest.approx(0.5, abs=0.05)
    assert {result.verdict.code for result in results} == {"no_evidence"}


def test_json_and_the_report(found, tmp_path):
    data = json.loads(json.dumps(found.to_dict(), allow_nan=False))
    assert (data["schema"], data["best"]["layer"], data["best"]["pool"]) == (1, 1, "last")
    assert data["test"]["interval"][0] < data["test"]["accuracy"] <= data["test"]["interval"][1]
    assert {"majority", "shuffled_labels", "mean_difference", "layer_0"} <= set(data["controls"])
    assert data["reproduce"]["call"] == "linlens.sweep(model, inputs, y)"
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
    result = linlens.sweep(model, sentences, tags, **options)
    sentence = np.repeat(np.arange(80), [len(words) for words in sentences])
    held = np.isin(np.arange(len(sentence)), result.probe.predictions.rows)
    assert not set(sentence[held]) & set(sentence[~held])
    assert result.selectivity.value == pytest.approx(
        result.test.accuracy - result.controls["control_task"].score
    )
    assert result.controls["bag_of_words"].score == 1  # here a word has one tag
    assert all(cell.selectivity is not None for cell in result.cells)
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

"""Numeric targets, transfer sets, random weights, heads and neurons, and the model that a sweep gives."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score, r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support.tiny_models import BAD, GOOD, bert, cache, reviews, tagged_sentences, tokenizer  # noqa: F401
from torch import nn

import linlens
from linlens.errors import InputError
from linlens.evaluation.examples import examples_of
from linlens.evaluation.input_sets import Sets
from linlens.evaluation.inputs import probe_target
from linlens.evaluation.settings import checked_settings
from linlens.experiments.sweep.setup import Setup


class Square(nn.Module):
    def forward(self, x):
        return x * x


NET = nn.Sequential(nn.Identity(), Square())


def rows(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, 4)).astype(np.float32)


def plan_of(y, **options):
    settings = checked_settings(test_size=None, tol=1e-3, seed=0, **options)
    examples = examples_of(probe_target(y, len(y), settings, as_classes=False))
    setup = Setup.of(Sets(examples), replace(settings, folds=1))
    train = setup.training.take(setup.cell_rows)
    return SimpleNamespace(train=train, validation=setup.validation, refit=setup.training, test=setup.test)


def test_a_numeric_target_is_scored_as_an_independent_ridge_scores_it(tmp_path):
    x, other = rows(300), rows(80, 1) * 1.5
    y = 1e3 + x[:, 0].astype(float) ** 2 + rows(300, 2)[:, 0] / 3
    result = linlens.sweep(
        NET, x, y, loss="squared", folds=1, transfer={"wider": (other, 1e3 + other[:, 0] ** 2)}
    )
    assert (result.best.layer, result.metric, result.best.accuracy) == (1, "r2", None)
    assert result.verdict.code == "accessible" and result.controls["layer_0"].score < 0.1
    plan, X = plan_of(y, loss="squared"), x.astype(float) ** 2
    peer = make_pipeline(StandardScaler(), Ridge(1 / (2 * result.best.C)))
    for fitted, held, found in [
        (plan.refit, plan.test, result.test.r2),
        (plan.train, plan.validation, result.best.score),
    ]:
        peer.fit(X[fitted.positions], y[fitted.positions])
        assert found == pytest.approx(peer.score(X[held.positions], y[held.positions]), abs=1e-3)
    wanted = r2_score(1e3 + other[:, 0] ** 2, peer.predict(other**2))
    assert result.transfer["wider"][1].r2 == pytest.approx(wanted, abs=1e-3)
    np.testing.assert_allclose(result.model.predict(other), result.probe.model.predict(other**2))
    assert "R^2" in str(result) and "R^2" in result.to_html(tmp_path / "page.html").read_text()


def test_transfer_is_each_layers_auroc_and_has_no_say():
    x, other = rows(300), rows(100, 1)
    y, reversed_y = np.abs(x[:, 0]) > 0.7, np.abs(other[:, 0]) < 0.7
    transfer = {"reversed": (other, reversed_y), "one class": (other[:5], [True] * 5)}
    result = linlens.sweep(NET, x, y, transfer=transfer, folds=1)
    assert [cell.score for cell in result.cells] == [
        cell.score for cell in linlens.sweep(NET, x, y, folds=1).cells
    ]
    train = plan_of(y).train.positions
    for cell, found, power in zip(result.cells, result.transfer["reversed"], (1, 2), strict=True):
        peer = make_pipeline(StandardScaler(), LogisticRegression(C=cell.C)).fit(x[train] ** power, y[train])
        wanted = roc_auc_score(reversed_y, peer.decision_function(other**power))
        assert found.auroc == pytest.approx(wanted, abs=0.01)
        assert found.interval[0] <= found.auroc <= found.interval[1]
    assert result.transfer["one class"][1].auroc is None
    assert json.loads(json.dumps(result.to_dict()))["transfer"]["reversed"][1]["auroc"] < 0.05
    assert "layer_transfer" in result.figures() and "reversed" in str(result)


def rare(count=1500):
    """The signal in layer 1 is too weak to change a prediction."""
    x = rows(count)
    chance = 1 / (1 + np.exp(3.4 - 0.9 * np.minimum(x[:, 0] ** 2, 3)))
    return x, np.where(np.random.default_rng(1).random(count) < chance, "fraud", "ok")


def test_a_tie_at_the_majority_rate_goes_to_the_cell_with_a_signal():
    result = linlens.sweep(NET, *rare())
    assert result.best.accuracy == pytest.approx(result.validation_majority, abs=0.01)
    assert result.best.layer == 1 and result.test.auroc > 0.65


def test_cells_are_chosen_by_the_scoring_for_the_positive_class():
    x, y = rare()
    result = linlens.sweep(NET, x, y, scoring="average_precision", class_weight="balanced", folds=1)
    plan = plan_of(y)
    peer = make_pipeline(StandardScaler(), LogisticRegression(C=result.best.C, class_weight="balanced"))
    peer.fit(x[plan.train.positions] ** 2, y[plan.train.positions])
    held = plan.validation.positions
    wanted = average_precision_score(y[held] == "fraud", -peer.decision_function(x[held] ** 2))
    assert (result.metric, result.best.layer) == ("average_precision", 1)
    assert result.best.score == pytest.approx(wanted, abs=0.01)
    assert result.validation_majority == pytest.approx(np.mean(y[held] == "fraud"))


@pytest.mark.parametrize(
    "options", [{"scoring": "log_loss"}, {"loss": "hinge"}, {"scoring": "macro_f1"}], ids=str
)
def test_other_scorings_and_losses_find_the_layer(options):
    x = rows(300)
    result = linlens.sweep(NET, x, np.digitize(np.abs(x[:, 0]), [0.5, 1]), **options)
    assert result.best.layer == 1 and not result.cells[0].tied
    assert "It beats layer 0" in result.verdict.evidence


def test_texts_that_the_model_reads_alike_stay_on_one_side(bert):  # noqa: F811
    texts, y = reviews(40)
    spelled = [*texts, *(f"{text} " for text in texts), *(text.replace(" ", "  ") for text in texts)]
    held = linlens.sweep(bert, spelled, [*y] * 3, layers=[1], pools=["mean"]).probe.predictions.rows
    assert set(np.bincount(held % 40)) == {0, 3}


def test_equal_vectors_of_different_inputs_are_no_copies():
    x = np.random.default_rng(0).normal(size=(200, 3, 2)).astype(np.float32)
    y = x[:, 0, 0] > 0
    x[:, -1] = y[:, None]
    found = [linlens.sweep(NET, x, y, layers=[layer], pools=["last"]) for layer in (0, 1)]
    assert [(each.verdict.code, each.test.accuracy) for each in found] == [("accessible", 1)] * 2
    assert "The probe is not clearly better than layer 0." in str(found[1]).replace("\n", " ")
    other = linlens.sweep(NET, x, y, pools=["mean"]).reproduce.fingerprint
    assert other == found[0].reproduce.fingerprint != linlens.sweep(NET, x + 1, y).reproduce.fingerprint


def test_a_constant_cell_is_not_chosen_and_has_no_coordinates(bert, tmp_path):  # noqa: F811
    result = linlens.sweep(bert, reviews(80)[0], np.arange(80) % 7 == 0, layers=[0, 1], pools=["first"], k=1)
    assert result.best.layer == 1 and [len(layer.sparse) for layer in result.layers] == [0, 1]
    assert "k = 1" in str(result) and "none varies" in result.to_html(tmp_path / "page.html").read_text()


@pytest.mark.parametrize("kind", ["texts", "repeated training text", "repeated test text", "words"])
@pytest.mark.parametrize("grouped", ["neither", "training", "both"])
def test_only_the_users_own_groups_are_missed_in_a_test_set(bert, kind, grouped):  # noqa: F811
    draw = tagged_sentences if kind == "words" else reviews
    (texts, y), (test_texts, test_y) = draw(60), draw(40, seed=1)
    if kind.startswith("repeated"):
        own, labels = (texts, y) if "training" in kind else (test_texts, test_y)
        own[1], labels[1] = own[0], labels[0]
    groups = None if grouped == "neither" else np.arange(60) // 2
    test = (test_texts, test_y, 100 + np.arange(40) // 2 if grouped == "both" else None)
    result = linlens.sweep(bert, texts, y, groups=groups, test=test, layers=[1], pools=["mean"])
    assert [found.code for found in result.findings].count("ungrouped_test") == (grouped == "training")


@pytest.mark.parametrize(("folds", "flattered"), [(1, 0.66), (None, 0.58)])
def test_144_heads_on_shuffled_labels_report_chance(folds, flattered):
    torch.manual_seed(0)
    sizes = {"hidden_size": 24, "intermediate_size": 8, "vocab_size": 32, "initializer_range": 0.5}
    model = transformers.BertModel(transformers.BertConfig(**sizes)).eval()
    texts, y = reviews(500)
    options = {"processor": tokenizer(encoder=True), "sites": "heads", "pools": ["mean"], "test_size": 0.7}
    result = linlens.sweep(model, texts, np.random.default_rng(1).permutation(y), folds=folds, **options)
    assert len({(cell.layer, cell.head) for cell in result.cells}) == 144
    # The best of 144 on validation rows is flattered. 350 test rows have a standard error of 0.027.
    assert max(cell.accuracy for cell in result.cells) > flattered
    assert result.test.accuracy == pytest.approx(0.5, abs=0.06) and result.verdict.code == "no_evidence"
    assert "layer_map_heads" in result.figures()


@pytest.mark.parametrize(("site", "width"), [("heads", 8), ("mlp", 32)])
def test_the_model_of_any_site_gives_the_test_score_again(bert, site, width, tmp_path):  # noqa: F811
    test = reviews(40, seed=1)
    result = linlens.sweep(bert, *reviews(100), sites=[site], pools=["max"], test=test, random_weights=True)
    assert (result.best.site, result.best.features) == (site, width)
    linlens.save(result.model, tmp_path / "model")
    for model in (result.model, linlens.load(tmp_path / "model")):
        assert model.score(*test) == result.test.accuracy
    assert all(layer.random_weights is not None for layer in result.layers)
    assert "random weights" in result.to_html(tmp_path / "page.html").read_text()


def test_random_weights_lack_what_was_learned():
    """The first unit has learned the one direction that matters, and a random one has not."""
    net = nn.Sequential(nn.Linear(20, 2), Square())
    net[0].weight.data[0], net[0].bias.data[0] = torch.eye(20)[0], 0
    before = net[0].weight.clone()
    x = np.random.default_rng(0).normal(size=(400, 20)).astype(np.float32)
    result = linlens.sweep(net, x, np.abs(x[:, 0]) > 0.67, random_weights=True)
    assert result.controls["random_weights"].score < 0.7 < 0.9 < result.test.accuracy
    assert "It beats random weights" in result.verdict.evidence
    assert torch.equal(net[0].weight, before)


def marked_words(count, seed):
    """Each text has a word of either kind, so only the span can tell the label."""
    rng = np.random.default_rng(seed)
    pairs = [rng.permutation([rng.choice(GOOD), rng.choice(BAD)]) for _ in range(count)]
    texts = [
        f"{first} {text} {last}" for (first, last), text in zip(pairs, reviews(count, seed)[0], strict=True)
    ]
    spans = [(0, len(first)) for first, _ in pairs]
    return {"inputs": texts, "y": [first in GOOD for first, _ in pairs], "spans": spans}


def test_spans_choose_the_tokens_and_the_model_asks_for_them(bert):  # noqa: F811
    test = marked_words(30, 1)
    result = linlens.sweep(bert, **marked_words(80, 0), layers=[0], pools=["mean"], test=test)
    assert result.test.accuracy == 1
    assert (
        result.model.predict(result.model.encode(test["inputs"], spans=test["spans"])).tolist() == test["y"]
    )
    with pytest.raises(InputError, match="fitted on spans"):
        result.model.predict(test["inputs"])


def test_pairs_and_numbers_for_words(bert):  # noqa: F811
    texts, y = reviews(80)
    pairs = [("a film", text) for text in texts]
    result = linlens.sweep(bert, pairs, y, layers=[0], pools=["mean"])
    assert result.extraction.rows == 80 and result.controls["bag_of_words"].score == 1
    assert result.model.predict(pairs[:3]).shape == (3,)
    sentences = tagged_sentences(40)[0]
    lengths = [[float(len(word)) for word in words] for words in sentences]
    result = linlens.sweep(bert, sentences, lengths, layers=[0], pools=["first"], loss="squared")
    assert result.controls["bag_of_words"].score == pytest.approx(1)


def test_a_learned_pooling_serves_numbers_and_says_that_it_has_no_model():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(400, 8, 4)).astype(np.float32), rng.normal(size=400)
    marked = np.arange(400), rng.integers(8, size=400)
    x[:, :, 0] *= 0.1
    x[*marked, 0], x[*marked, 1] = 1, y
    result = linlens.sweep(nn.Sequential(nn.Identity()), x, y, pools=["mean", "attention"], loss="squared")
    assert result.cells[0].score < 0.4 < 0.8 < result.test.r2
    with pytest.raises(InputError, match="attention pooling, which is not kept"):
        result.model  # noqa: B018


def test_baselines_are_judged_by_the_scoring():
    """By accuracy no cell can be told from another here."""
    result = linlens.sweep(NET, *rare(6000), scoring="auroc")
    assert result.controls["layer_0"].advantage.value == pytest.approx(0, abs=0.005)
    assert "It beats layer 0 (0." in result.verdict.evidence and "by auroc)" in result.verdict.evidence


def test_k_finds_the_coordinate_of_each_layer_and_tests_the_chosen_ones(tmp_path):
    x = np.random.default_rng(0).normal(size=(600, 12)).astype(np.float32)
    y = x[:, 7] ** 2 + 0.4 * x[:, 2] > 0.5
    result = linlens.sweep(NET, x, y, k=[1, 2], folds=1)
    assert [layer.sparse[0].features for layer in result.layers] == [(2,), (7,)]
    plan, X = plan_of(y), x[:, [7]].astype(float) ** 2
    for found, fitted, held in [
        (result.layers[1].sparse[0], plan.train, plan.validation),
        (result.probe.sparse[0], plan.refit, plan.test),
    ]:
        peer = make_pipeline(StandardScaler(), LogisticRegression(C=found.C, tol=1e-8))
        peer.fit(X[fitted.positions], y[fitted.positions])
        assert (
            found.score == pytest.approx(peer.score(X[held.positions], y[held.positions]))
            and found.score > 0.75
        )
    assert (
        "k = 2" in str(result) and "A few coordinates" in result.to_html(tmp_path / "page.html").read_text()
    )
    with pytest.raises(InputError, match="from 1 to 12"):
        linlens.sweep(NET, x, y, k=13)

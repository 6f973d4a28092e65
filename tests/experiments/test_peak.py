"""A probe that scores an input as its highest window, with a threshold set at the length in service."""

import json

import numpy as np
import pandas as pd
import pytest
from support.tiny_models import bert, cache, text_model, tokenizer  # noqa: F401
from torch import nn

import linlens
from linlens.cli import main
from linlens.geometry.peaks import peak_vectors

FILLER = ["a", "film", "the", "was", "that", "song", "cast", "quite", "fine", "dull"]


def texts_of(count, length, seed, share=0.0):
    """A positive text has one word among others that the negative ones have too."""
    rng = np.random.default_rng(seed)
    words, y = rng.choice(FILLER, (count, length)), np.arange(count) < share * count
    words[y, rng.integers(length, size=y.sum())] = "good"
    return [" ".join(each) for each in words], y


def highest(scores, window):
    return np.convolve(scores, np.ones(min(window, len(scores))), "valid").max() / min(window, len(scores))


@pytest.mark.parametrize("window", [1, 3, 8])
def test_the_pooled_vector_scores_as_the_highest_window(window):
    rng = np.random.default_rng(window)
    bounds, direction = np.cumsum([0, 1, 2, 3, 9, 20, 1]), rng.normal(size=4)
    states = rng.normal(size=(bounds[-1], 4)) + 100
    wanted = [highest(part @ direction, window) for part in np.split(states, bounds[1:-1])]
    np.testing.assert_allclose(peak_vectors(states, bounds, direction, window) @ direction, wanted)


@pytest.mark.parametrize("positive", [True, False])
def test_a_faint_run_of_tokens_gets_a_wide_window_and_calibrated_scores(positive):
    rng = np.random.default_rng(0)
    x, marked = rng.normal(size=(600, 48, 3)).astype("f4"), np.arange(600) % 2 == 0
    for row in np.flatnonzero(marked):
        x[row, (start := rng.integers(40)) : start + 8, 0] += 1.6
    y = marked == positive
    result = linlens.sweep(
        nn.Sequential(nn.Identity()), x, y, pools=["mean", "peak"], positive=positive, folds=1
    )
    assert (result.best.pool, result.best.window, result.threshold) == ("peak", 8, None)
    assert result.test.accuracy > 0.88 and result.test.log_loss < 0.3 and result.probe.certificate.converged
    tokens, sign = result.probe.model.decision_function(x[:5].reshape(-1, 3)), 1 if positive else -1
    wanted = [sign * highest(sign * each, 8) for each in tokens.reshape(5, -1)]
    np.testing.assert_allclose(result.model.decision_function(x[:5]), wanted, atol=1e-4)


def test_the_threshold_holds_at_the_backgrounds_length():
    model, long = text_model("bert"), texts_of(400, 20, 2, 0.25)
    model.embeddings.position_embeddings.weight.data[:] = 0  # random ones would drown the words
    options = {"layers": [1], "test": long, "false_positive_rate": 0.1, "processor": tokenizer(encoder=True)}
    result = linlens.sweep(model, *texts_of(200, 4, 0, 0.3), background=texts_of(225, 20, 1)[0], **options)
    low, high = result.threshold.false_positive_rate_interval
    assert result.pools == ("peak",) and result.threshold.recall > 0.9 and low < 0.1 < high
    assert result.threshold.negatives == result.background_rows == 225
    test, background = result.by_length
    assert (test.name, test.shortest, test.positives, test.negatives) == ("test", 22, 100, 300)
    assert test.recall.value == result.threshold.recall and background.false_positive_rate.value == 21 / 225
    assert result.model.predict(long[0]).tolist() == result.probe.predictions.predicted.tolist()
    assert json.loads(json.dumps(result.to_dict()))["threshold"]["requested"] == 0.1
    assert "by_length" in result.figures() and "false alarms 0." in str(result)


def test_the_command_sets_a_threshold_and_says_when_it_rests_on_few(bert, tmp_path, capsys):  # noqa: F811
    texts, y = texts_of(120, 4, 0, 0.3)
    pd.DataFrame({"text": texts, "y": y}).to_csv(tmp_path / "data.csv", index=False)
    pd.DataFrame({"text": texts_of(12, 4, 1)[0]}).to_csv(tmp_path / "ordinary.csv", index=False)
    pd.DataFrame({"text": texts_of(3, 20, 2)[0]}).to_csv(tmp_path / "long.csv", index=False)
    flags = f"--text text --label y --layers 1 --pools peak --folds 2 --json -o {tmp_path}/m"
    flags += " --false-positive-rate 0.1"
    assert (
        main(
            [
                "sweep",
                str(bert),
                f"{tmp_path}/data.csv",
                *flags.split(),
                "--background",
                f"{tmp_path}/ordinary.csv",
            ]
        )
        == 0
    )
    found = json.loads(capsys.readouterr().out)
    assert found["threshold"]["negatives"] == 12 and "few_negatives" in [
        one["code"] for one in found["findings"]
    ]
    for name, is_told in (("ordinary", False), ("long", True)):
        assert main(["predict", f"{tmp_path}/m", f"{tmp_path}/{name}.csv", "--text", "text"]) == 0
        assert ("far longer" in capsys.readouterr().err) == is_told


@pytest.mark.parametrize("route", ["sweep", "pipeline"])
def test_any_saved_model_tells_of_far_longer_inputs(bert, route, tmp_path):  # noqa: F811
    from sklearn.pipeline import make_pipeline

    texts, y = texts_of(80, 4, 0, 0.5)
    if route == "sweep":
        model = linlens.sweep(bert, texts, y, layers=[1], pools=["mean"]).model
    else:
        model = make_pipeline(linlens.Encoder(bert, pool="mean"), linlens.LogisticRegression()).fit(texts, y)
    linlens.save(model, tmp_path / "model")
    with pytest.warns(UserWarning, match="1 of 2 inputs are far longer.* 22 tokens, against about 6"):
        linlens.load(tmp_path / "model").predict([texts[0], *texts_of(1, 20, 1)[0]])

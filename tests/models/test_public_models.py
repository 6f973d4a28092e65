"""Real models on small samples of public data. The manual has the full runs."""

import numpy as np
import pytest
from support.tiny_models import pretrained

import linlens


def test_minilm_matches_the_sentence_transformers_library():
    library = pytest.importorskip("sentence_transformers")
    name = pretrained("sentence-transformers/all-MiniLM-L6-v2")
    texts = ["Where is my card?", "", "  Déjà vu: 東京 again\n", "a long complaint " * 120]
    with pytest.warns(UserWarning, match="cut to 256 tokens|empty"):
        X = linlens.embed(name, texts, pool="mean")
    np.testing.assert_allclose(X, library.SentenceTransformer(name, device="cpu").encode(texts), atol=1e-4)


def test_distilbert_holds_sentiment_in_its_last_layer(data):
    dataset = linlens.read(data / "sst2" / "stsa.binary.train", text=True)
    short = [row for row, text in enumerate(dataset.texts) if len(text) < 45][:250]
    texts, name = [dataset.texts[row] for row in short], pretrained("distilbert/distilbert-base-uncased")
    result = linlens.sweep(name, texts, dataset.y[short], layers=[0, -1], pools=["mean"], test_size=0.3)
    assert result.best.layer == 6
    assert result.test.accuracy > max(0.72, result.controls["bag_of_words"].score)


def test_distilgpt2_holds_parts_of_speech_beside_a_massive_first_token(data):
    dataset = linlens.read(data / "ud_english_ewt" / "en_ewt-ud-dev.conllu", text=True)
    sentences = dataset.sentences[:50]
    tags = dataset.y[: sum(map(len, sentences))]
    result = linlens.sweep(pretrained("distilbert/distilgpt2"), sentences, tags, layers=[3], pools=["last"])
    assert result.test.accuracy > 0.7
    assert result.selectivity.interval[0] > 0
    assert result.extraction.skip_first and "first_token" not in {each.code for each in result.findings}


def test_dinov2_tells_frogs_from_ships(data):
    paths = [data / "cifar10_subset" / name / f"{n:04}.jpg" for name in ("frog", "ship") for n in range(12)]
    labels, name = [path.parent.name for path in paths], pretrained("facebook/dinov2-small")
    result = linlens.sweep(name, paths, labels, layers=[-1], pools=["first"], test_size=0.33)
    assert result.test.accuracy >= 7 / 8

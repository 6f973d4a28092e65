"""Build the feature files that the benchmarks read, from public texts. It takes a quarter of an hour.

    python benchmarks/features.py DATA FEATURES

DATA holds the files that TEXTS names, clinc150/data_full.json and ud_english_ewt/. Files that exist are kept.
"""

import argparse
import json
from functools import cache, partial
from pathlib import Path

import numpy as np
from harness.sources import FAMILIES

import linlens
from linlens.files.writing import atomic_path

MINILM, DISTILBERT = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilbert-base-uncased"
TEXTS = {
    "sst2": ("sst2/stsa.binary.train", {}),
    "sst2_test": ("sst2/stsa.binary.test", {}),
    "banking77": ("banking77/train.csv", {"text": "text", "label": "category"}),
    "banking77_test": ("banking77/test.csv", {"text": "text", "label": "category"}),
    "mr": ("mr/rt-polarity.all", {}),
    "trec": ("trec/TREC.train", {"label": "coarse"}),
}


def labelled_texts(data, name):
    if name == "clinc150":
        return zip(*json.loads((data / "clinc150" / "data_full.json").read_text())["train"], strict=True)
    file, reading = TEXTS[name]
    rows = linlens.read(data / file, **{"text": True, **reading})
    return rows.texts, rows.y


def sentences(model, name, data):
    texts, y = labelled_texts(data, name)
    return {"X": linlens.embed(model, texts, pool="mean", cache=False), "y": y}


def treebank(data, label=None):
    """Its parts, its sentences, and an order of the words in which any run is a fair sample."""
    files = [data / "ud_english_ewt" / f"en_ewt-ud-{split}.conllu" for split in ("dev", "test")]
    parts = [linlens.read(file, label=label) for file in files]
    words = [sentence for part in parts for sentence in part.sentences]
    by_length = np.argsort(np.repeat(*[[len(sentence) for sentence in words]] * 2), kind="stable")
    return parts, words, by_length[np.random.default_rng(0).permutation(len(by_length))]


@cache
def tagged_words(data):
    parts, words, order = treebank(data)
    X = linlens.embed("distilbert/distilgpt2", words, layer=4, pool="last", prefix=" ", cache=False)
    return {"X": X[order], "y": np.concatenate([part.y for part in parts])[order]}


def nouns(data):
    words = tagged_words(data)
    return {"X": words["X"], "y": (words["y"] == "NOUN").astype(int)}


@cache
def layers_of(source, data):
    """From one pass, over the first words of the treebank or a random sample of the texts."""
    if source.data == "ewt":
        parts, words, _ = treebank(data)
        ends = np.cumsum([len(sentence) for sentence in words])
        last = np.searchsorted(ends, source.rows)
        inputs, y, prefix = words[: last + 1], np.concatenate([part.y for part in parts])[: ends[last]], " "
    else:
        texts, labels = labelled_texts(data, source.data)
        kept = np.random.default_rng(0).permutation(len(texts))[: source.rows]
        inputs, y, prefix = [texts[row] for row in kept], np.asarray(labels)[kept], None
    options = {"layer": list(source.layers), "pool": source.pool, "prefix": prefix, "cache": False}
    return linlens.embed(source.model, inputs, **options), y


def one_layer(source, layer, data):
    matrices, y = layers_of(source, data)
    return {"X": matrices[layer], "y": y}


RECIPES = {
    "sst2_train": partial(sentences, DISTILBERT, "sst2"),
    "sst2_test": partial(sentences, DISTILBERT, "sst2_test"),
    "banking77_train": partial(sentences, MINILM, "banking77"),
    "banking77_test": partial(sentences, MINILM, "banking77_test"),
    "ewt_pos": tagged_words,
    "ewt_noun": nouns,
    **{
        source.file(layer): partial(one_layer, source, layer)
        for family in FAMILIES.values()
        for source in family
        for layer in source.layers
    },
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("features", type=Path)
    parser.add_argument("--only", nargs="+", choices=RECIPES, default=RECIPES)
    args = parser.parse_args()
    args.features.mkdir(parents=True, exist_ok=True)
    for name in args.only:
        target = args.features / f"{name}.npz"
        if not target.exists():
            arrays = RECIPES[name](args.data)
            with atomic_path(target) as temporary:
                np.savez(temporary, **arrays)
            print(f"{target}: {arrays['X'].shape}", flush=True)


if __name__ == "__main__":
    main()

"""Interventions on two real models, beside values that were measured independently with plain hooks.

    python benchmarks/intervention_tables.py DATA_FOLDER [sentiment] [length] [speech]

DATA_FOLDER holds sst2/ and ud_english_ewt/. Erasers have no shrinkage. The rows for shuffled labels and for a
random vector are one draw each, made with `editing` and not scaled, so they are smaller than `intervene`'s
own controls.
"""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

import linlens
from linlens.torch import editing

CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
LANGUAGE_MODEL = "distilbert/distilgpt2"
LAYERS = range(7)
BATCH = 25
EXPECTED = {
    "accuracy after LEACE": [0.880, 0.853, 0.760, 0.800, 0.670, 0.607, 0.557],
    "accuracy after mean projection": [0.900, 0.907, 0.890, 0.873, 0.830, 0.547, 0.520],
    "accuracy after LEACE of shuffled labels": [0.917, 0.920, 0.913, 0.920, 0.920, 0.920, 0.920],
    "share that steering flips": np.array([12, 11, 22, 42, 87, 138, 138]) / 300,
    "share that a random vector flips": np.array([1, 1, 1, 2, 2, 3, 1]) / 300,
    "nats added by LEACE": [0.350, 0.439, 0.460, 0.336, 0.338, 0.308, 0.403],
    "nats added by mean projection": [0.697, 0.678, 0.569, 0.447, 0.476, 0.488, 1.396],
    "nats added by LEACE of shuffled labels": [0.007, 0.011, 0.025, 0.008, 0.008, 0.007, 0.020],
}


def show(name, values):
    cells = " | ".join(f"{value:.3f}" for value in values)
    print(
        f"| {name} | {cells} | off by {np.abs(np.subtract(values, EXPECTED[name])).max():.3f} |", flush=True
    )


def short_reviews(folder, name, count):
    dataset = linlens.read(folder / "sst2" / f"stsa.binary.{name}", text=True)
    rows = [row for row, text in enumerate(dataset.texts) if len(text.split()) <= 20][:count]
    return [dataset.texts[row] for row in rows], dataset.y[rows]


def tagged_sentences(folder, name, count):
    dataset = linlens.read(folder / "ud_english_ewt" / f"en_ewt-ud-{name}.conllu", text=True)
    tags = np.split(dataset.y, np.cumsum([len(words) for words in dataset.sentences]))
    rows = [row for row, words in enumerate(dataset.sentences) if 5 <= len(words) <= 30][:count]
    # Plain lists are joined by spaces, as the reference was, whatever the treebank says of its spaces.
    return [list(dataset.sentences[row]) for row in rows], [tags[row] for row in rows]


def batches(tokenizer, texts):
    texts = sorted(texts, key=len)
    for start in range(0, len(texts), BATCH):
        yield tokenizer(texts[start : start + BATCH], padding=True, return_tensors="pt")


def hidden_rows(model, tokenizer, texts, *, pooled):
    """[layers, rows, features]: each text's mean, or each token but the first."""
    parts = []
    for batch in batches(tokenizer, texts):
        states = torch.stack(model.base_model(**batch, output_hidden_states=True).hidden_states)
        mask = batch["attention_mask"].bool()
        means = (states * mask[..., None]).sum(2) / mask.sum(1, keepdim=True)
        parts.append(means if pooled else states[:, :, 1:][:, mask[:, 1:]])
    return torch.cat(parts, 1).numpy()


def by_length(texts, labels):
    return labels[np.argsort([len(text) for text in texts], kind="stable")]


def sentiment(folder):
    train, test = short_reviews(folder, "train", 2000), short_reviews(folder, "dev", 300)
    model = AutoModelForSequenceClassification.from_pretrained(CLASSIFIER)
    tokenizer, rng = AutoTokenizer.from_pretrained(CLASSIFIER), np.random.default_rng(0)
    run = partial(
        linlens.intervene, model, *train, test=test, processor=tokenizer, shrinkage=False, controls=0
    )
    show("accuracy after LEACE", [each.edited for each in run().layers])
    show("accuracy after mean projection", [each.edited for each in run(method="mean_projection").layers])
    show("share that steering flips", [each.changed for each in run(how="steer", strengths=[1]).layers])

    def answers(edits):
        with editing(model, edits):
            return torch.cat(
                [model(**batch).logits.argmax(1) for batch in batches(tokenizer, test[0])]
            ).numpy()

    states, y, clean = hidden_rows(model, tokenizer, train[0], pooled=True), by_length(*train), answers({})
    shuffled, flipped = [], []
    for layer, X in enumerate(states):
        eraser = linlens.Eraser(shrinkage=False).fit(X, rng.permutation(y))
        shuffled.append(np.mean(answers({layer: eraser}) == by_length(*test)))
        vector, size = rng.standard_normal(X.shape[1]), np.linalg.norm(X[y == 1].mean(0) - X[y == 0].mean(0))
        flipped.append(np.mean(answers({layer: vector * size / np.linalg.norm(vector)}) != clean))
    show("accuracy after LEACE of shuffled labels", shuffled)
    show("share that a random vector flips", flipped)
    print(f"Clean accuracy: {np.mean(clean == by_length(*test)):.3f}")


def length(folder):
    """A label that can be read and is next to unused: whether a sentence has more than 18 tokens."""
    tokenizer = AutoTokenizer.from_pretrained(CLASSIFIER)
    texts = [short_reviews(folder, name, count)[0] for name, count in (("train", 2000), ("dev", 300))]
    train, test = ((each, [len(ids) > 18 for ids in tokenizer(each)["input_ids"]]) for each in texts)
    print(linlens.intervene(CLASSIFIER, *train, test=test, layers=[5, 6], shrinkage=False))


def speech(folder):
    train, test = tagged_sentences(folder, "dev", 600), tagged_sentences(folder, "test", 100)
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL),
        AutoTokenizer.from_pretrained(LANGUAGE_MODEL),
    )
    tokenizer.pad_token, rng = tokenizer.eos_token, np.random.default_rng(0)
    run = partial(
        linlens.intervene, model, *train, test=test, processor=tokenizer, shrinkage=False, controls=0
    )
    for name, method in (("LEACE", "leace"), ("mean projection", "mean_projection")):
        result = run(method=method)
        show(f"nats added by {name}", [each.effect for each in result.layers])
    fitted, scored = ([tokenizer.bos_token + " ".join(words) for words in each[0]] for each in (train, test))

    def loss(edits):
        total = count = 0
        with editing(model, edits, tokens="rest"):
            for batch in batches(tokenizer, scored):
                labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
                labels[:, 1] = -100  # predicted from the start token alone
                tokens = int(batch["attention_mask"][:, 2:].sum())
                total, count = total + tokens * float(model(**batch, labels=labels).loss), count + tokens
        return total / count

    states, clean = hidden_rows(model, tokenizer, fitted, pooled=False), loss({})
    tags = rng.choice(np.concatenate(train[1]), states.shape[1])
    added = [loss({at: linlens.Eraser(shrinkage=False).fit(states[at], tags)}) - clean for at in LAYERS]
    show("nats added by LEACE of shuffled labels", added)
    print(f"Clean loss: {result.clean:.3f}, and by hand {clean:.3f}")


def main():
    parts = {part.__name__: part for part in (sentiment, length, speech)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    args = parser.parse_args()
    with torch.no_grad():
        for name in args.parts:
            parts[name](args.data)


if __name__ == "__main__":
    main()

"""Recall of a request that is buried in a long input, at 5% false alarms, for peak and mean pooling.

    python benchmarks/monitors.py DATA [--chat] [--seed 1]

DATA holds clinc150/. The concept is its banking and credit_cards domains against the other eight. Single
utterances train. A long input has many utterances, of which one may be positive: joined by spaces, or with
--chat as the user's turns. The background is drawn as the negative test inputs are.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import linlens

# The model, its layer, positive training utterances, utterances in a long input, and long inputs of a kind.
PLAIN = "distilbert/distilgpt2", 3, 400, 30, 300
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct", 8, 200, 10, 160


def utterances(folder):
    """For each split, those outside the concept and those inside it."""
    splits, domains = (json.loads((folder / name).read_text()) for name in ("data_full.json", "domains.json"))
    intents = {*domains["banking"], *domains["credit_cards"]}
    return {
        split: [[text for text, intent in splits[split] if (intent in intents) == side] for side in (0, 1)]
        for split in ("train", "test")
    }


def as_chat(texts):
    turns = [({"role": "user", "content": text}, {"role": "assistant", "content": "Okay."}) for text in texts]
    return [message for turn in turns for message in turn][:-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--chat", action="store_true")
    parser.add_argument("--seed", type=int, default=1, help="for the drawing of the inputs")
    args = parser.parse_args()
    model, layer, positives, length, count = CHAT if args.chat else PLAIN
    pools, rng = utterances(args.data / "clinc150"), np.random.default_rng(args.seed)
    join, options = (as_chat, {"role": "user"}) if args.chat else (" ".join, {})

    def drawn(split, side, size):
        return rng.choice(pools[split][side], size, replace=False).tolist()

    def long(split, side):
        return join(rng.permutation(drawn(split, side, 1) + drawn(split, 0, length - 1)).tolist())

    texts = [join([text]) for text in drawn("train", 1, positives) + drawn("train", 0, 3 * positives)]
    y, test_y = np.arange(len(texts)) < positives, np.arange(2 * count) < count
    test = [long("test", int(side)) for side in test_y], test_y
    options |= {"background": [long("test", 0) for _ in range(count)], "false_positive_rate": 0.05}
    options |= {"layers": [layer], "test": test, "dtype": "bfloat16"}
    linlens.sweep(model, texts, y, pools=["mean", "peak"], **options)  # one pass fills the cache for both
    print(
        "| pooling | window | recall | false alarms | recall at exactly 5% | AUROC |\n|---" + "|--:" * 5 + "|"
    )
    for pool in ("mean", "peak"):
        result = linlens.sweep(model, texts, y, pools=[pool], **options)
        scores = result.probe.predictions.scores
        exact = np.mean(scores[test_y] > np.quantile(scores[~test_y], 0.95))
        found = result.threshold
        shares = (
            (found.recall, found.recall_interval),
            (found.false_positive_rate, found.false_positive_rate_interval),
        )
        said = " | ".join(f"{value:.3f} ({low:.3f} to {high:.3f})" for value, (low, high) in shares)
        print(f"| {pool} | {result.best.window or ''} | {said} | {exact:.3f} | {result.test.auroc:.3f} |")
    print(f"\n{result}")


if __name__ == "__main__":
    main()

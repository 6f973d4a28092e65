"""A default sweep on 8 texts a class, beside a probe of the model's own embedding, and on shuffled labels.

    python benchmarks/small_sweeps.py DATA [--seeds 6] [--classes 25]

DATA holds banking77/. Each seed draws its training texts anew. The classes and the test texts stay.
"""

import argparse
import csv
import time
from pathlib import Path

import numpy as np

import linlens

MODEL, PER_CLASS = "sentence-transformers/all-MiniLM-L6-v2", 8


def read(path):
    with path.open(newline="") as file:
        return np.array([(row["text"], row["category"]) for row in csv.DictReader(file)]).T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--classes", type=int, default=25)
    args = parser.parse_args()
    (texts, y), (test_texts, test_y) = (
        read(args.data / "banking77" / f"{name}.csv") for name in ("train", "test")
    )
    classes = np.random.default_rng(0).permutation(np.unique(y))[: args.classes]
    test = test_texts[np.isin(test_y, classes)].tolist(), test_y[np.isin(test_y, classes)]
    print(
        "| seed | chosen | sweep | own embedding | shuffled | CPU seconds, features cached |\n|--:|---"
        + "|--:" * 4
        + "|"
    )
    for seed in range(args.seeds):
        rng = np.random.default_rng(seed)
        rows = np.concatenate([rng.permutation(np.flatnonzero(y == one))[:PER_CLASS] for one in classes])
        few = texts[rows].tolist()
        shuffled = linlens.sweep(MODEL, few, rng.permutation(y[rows]), test=test, seed=seed)
        began = time.process_time()
        result = linlens.sweep(MODEL, few, y[rows], test=test, seed=seed)
        seconds = time.process_time() - began
        X, test_X = (linlens.embed(MODEL, each, pool="mean") for each in (few, test[0]))
        own = linlens.probe(X, y[rows], test=(test_X, test[1]), seed=seed)
        scores = " | ".join(f"{each.test.accuracy:.3f}" for each in (result, own, shuffled))
        chosen = f"{result.best.layer}, {result.best.pool}"
        print(f"| {seed} | {chosen} | {scores} ({shuffled.verdict.code}) | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()

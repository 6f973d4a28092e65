"""The whole default probe beside scikit-learn's search for C alone, and the two Banking77 figures.

    python benchmarks/probe_speed.py FEATURES

The probe inspects, chooses C, certifies and runs its controls. Without a test set it trains on four fifths of
the rows, so it is also timed with one, where it trains on as many rows as scikit-learn does.
"""

import argparse
import statistics
import time
import warnings
from pathlib import Path

import numpy as np
from harness.machine import describe, duration, markdown, timed
from sklearn.linear_model import LogisticRegressionCV

import linlens

PEER = 'LogisticRegressionCV(Cs=10, cv=5, solver="newton-cg")'
# Idle BLAS threads spin for about this long, and would slow the next turn.
SPIN_DOWN = 0.2


def features(folder, name):
    with np.load(folder / f"{name}.npz") as archive:
        return archive["X"], archive["y"]


def peer(X, y):
    with warnings.catch_warnings(action="ignore"):
        return LogisticRegressionCV(Cs=10, cv=5, solver="newton-cg").fit(X, y)


def speed_table(folder, repeats):
    train, test = features(folder, "sst2_train"), features(folder, "sst2_test")
    entrants = {
        PEER: lambda: peer(*train),
        "probe(X, y)": lambda: linlens.probe(*train),
        "probe(X, y, test=...)": lambda: linlens.probe(*train, test=test),
    }
    seconds = {name: [] for name in entrants}
    for _ in range(repeats):
        for name, entrant in entrants.items():
            time.sleep(SPIN_DOWN)
            seconds[name].append(timed(entrant)[0])
    medians = {name: statistics.median(runs) for name, runs in seconds.items()}
    rows = [
        [f"`{name}`", duration(median), duration(seconds[name][0]), f"{medians[PEER] / median:.2f}x"]
        for name, median in medians.items()
    ]
    return markdown(["on sst2_train", "median", "first call", "against scikit-learn"], rows)


def banking_table(folder):
    train, test = features(folder, "banking77_train"), features(folder, "banking77_test")
    rows = []
    for preset, goal in ((None, "at least 0.92"), ("mteb", "0.8006 within 0.001")):
        seconds, result = timed(lambda preset=preset: linlens.probe(*train, test=test, preset=preset))
        figures = [f"{result.test.accuracy:.5f}", goal, f"{result.C:g}", result.certificate.status]
        rows.append([preset or "default", *figures, duration(seconds)])
    return markdown(["on Banking77", "accuracy", "goal", "C", "certificate", "time"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("features", type=Path, help="the folder of feature files (sst2_train.npz and so on)")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-banking77", action="store_true", help="leave out the Banking77 figures")
    args = parser.parse_args()
    print(describe("numpy", "scikit-learn"), end="\n\n")
    print(speed_table(args.features, args.repeats), flush=True)
    if not args.no_banking77:
        print(banking_table(args.features))

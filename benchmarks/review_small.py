"""`review` on small data: how many of a few planted mistakes it flags, and how often it flags clean labels.

python benchmarks/review_small.py
"""

import argparse
from itertools import combinations

import numpy as np
from harness.machine import markdown
from scipy import special
from sklearn import datasets

import linlens


def clouds(rng, rows, classes, apart, freedom=1000):
    """Few degrees of freedom give heavy tails."""
    y = np.arange(rows) % classes
    spread = np.sqrt(freedom / rng.chisquare(freedom, (rows, 1)))
    return spread * rng.normal(size=(rows, 10)) + apart / np.sqrt(2) * np.eye(classes, 10)[y], y


def drawn(rng, rows, slope):
    X = rng.normal(size=(rows, 4))
    return X, (rng.random(rows) < special.expit(slope * X[:, 0])).astype(int)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=45)
    runs = parser.parse_args().runs
    digits, iris, wine = (
        load(return_X_y=True) for load in (datasets.load_digits, datasets.load_iris, datasets.load_wine)
    )
    pairs = list(combinations(range(10), 2))

    def pair(run):
        kept = np.isin(digits[1], pairs[run % len(pairs)])
        return digits[0][kept], np.unique(digits[1][kept], return_inverse=True)[1]

    sources = {
        "pairs of digits": lambda rng, run: pair(run),
        "iris": lambda rng, run: iris,
        "wine": lambda rng, run: wine,
        "two clouds, 8 deviations apart": lambda rng, run: clouds(rng, 200, 2, 8),
        "two clouds, 5 apart": lambda rng, run: clouds(rng, 200, 2, 5),
        "two clouds, 3 apart": lambda rng, run: clouds(rng, 100, 2, 3),
        "four clouds, 7 apart": lambda rng, run: clouds(rng, 200, 4, 7),
        "two heavy-tailed clouds, 8 apart": lambda rng, run: clouds(rng, 300, 2, 8, freedom=4),
        "logistic labels, slope 3": lambda rng, run: drawn(rng, 300, 3),
        "logistic labels, slope 10": lambda rng, run: drawn(rng, 100, 10),
    }
    rows = []
    for name, source in sources.items():
        planted = found = others = alarms = 0
        for run in range(runs):
            X, y = source(rng := np.random.default_rng(run), run)
            alarms += len(linlens.review(X, y).flagged) > 0
            given, wrong = y.copy(), rng.choice(len(y), (2, 3, 5)[run % 3], replace=False)
            given[wrong] = (y[wrong] + rng.integers(1, y.max() + 1, len(wrong))) % (y.max() + 1)
            hits = np.isin(linlens.review(X, given).flagged, wrong)
            planted, found, others = planted + len(wrong), found + hits.sum(), others + (~hits).sum()
        rows.append([name, f"{found} of {planted}", str(others), f"{alarms} of {runs}"])
    print(markdown(["data", "mistakes flagged", "other flags", "clean reviews with a flag"], rows))


if __name__ == "__main__":
    main()

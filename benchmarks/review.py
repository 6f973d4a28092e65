"""`review` beside cleanlab, on labels of which a known share was changed.

    python benchmarks/review.py FEATURES

cleanlab reads five-fold probabilities from scikit-learn's logistic regression, at a C that is given to it for
free, and ranks by self-confidence. `review` chooses its own C, within its time. "uniform model" is `review`'s
own scores under a model that knows only mistakes to a random class. Similarity is the cosine between class
means, so no classifier has a say in which labels are changed.
"""

import argparse
import time
import tracemalloc
from pathlib import Path

import numpy as np
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from harness.machine import describe, duration, markdown
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import cross_val_predict

import linlens
from linlens.experiments.review.mistakes import fit_mistakes
from linlens.geometry.scores import log_probabilities

KINDS = ("uniform", "similar", "runner-up")
NEIGHBOURS = 3


def changed(X, y, kind, share, rng):
    """To any other class; to one of the classes most like the row's; or to the one most like the row."""
    classes, rows = y.max() + 1, rng.choice(len(y), round(share * len(y)), replace=False)
    means = np.array([X[y == code].mean(axis=0) for code in range(classes)]) - X.mean(axis=0)
    means /= np.linalg.norm(means, axis=1, keepdims=True)
    likeness = (X[rows] - X.mean(axis=0) if kind == "runner-up" else means[y[rows]]) @ means.T
    likeness[np.arange(len(rows)), y[rows]] = -np.inf
    among = min({"uniform": classes, "similar": NEIGHBOURS, "runner-up": 1}[kind], classes - 1)
    given = y.copy()
    given[rows] = np.argsort(-likeness)[np.arange(len(rows)), rng.integers(among, size=len(rows))]
    return given


def clocked(action, *arguments):
    start = time.process_time(), time.perf_counter()
    result = action(*arguments)
    return result, time.process_time() - start[0], time.perf_counter() - start[1]


def cleanlab(X, given, C):
    model = LogisticRegression(C=C, max_iter=1000)
    probabilities = cross_val_predict(model, X, given, cv=5, method="predict_proba")
    doubt = -get_label_quality_scores(given, probabilities)
    return probabilities, doubt, find_label_issues(given, probabilities, n_jobs=1)


def measured(X, y, given, C):
    """For each entrant: average precision, F1, the estimated rate, and CPU and elapsed seconds."""
    wrong, untimed = given != y, (np.nan, np.nan)

    def judged(doubt, flags, rate):
        return average_precision_score(wrong, doubt), f1_score(wrong, flags), rate

    result, *ours = clocked(linlens.review, X, given)
    (probabilities, doubt, flags), *theirs = clocked(cleanlab, X, given, C)
    other = find_label_issues(given, probabilities, filter_by="low_self_confidence", n_jobs=1)
    odds = fit_mistakes(
        log_probabilities(result.scores), given, np.arange(len(y)), uniform_only=True
    ).log_odds
    flagged = np.isin(np.arange(len(y)), result.flagged)
    return {
        "`review`": (*judged(result.doubt, flagged, result.noise_rate), *ours),
        "uniform model": (*judged(odds, odds > 0, special.expit(odds).mean()), *untimed),
        "cleanlab": (*judged(doubt, flags, flags.mean()), *theirs),
        "cleanlab, `low_self_confidence`": (*judged(doubt, other, other.mean()), *untimed),
    }


def peak_bytes(action):
    tracemalloc.start()
    result = action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("features", type=Path, help="the folder of feature files")
    parser.add_argument("--data", default="banking77_train")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--share", type=float, default=0.05)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peer-C", type=float, default=10.0, help="10 ranks best on banking77_train")
    args = parser.parse_args()
    with np.load(args.features / f"{args.data}.npz") as archive:
        X, y = archive["X"], np.unique(archive["y"], return_inverse=True)[1]
    print(describe("numpy", "scikit-learn", "cleanlab"), end="\n\n")
    linlens.review(X[::5, :20], y[::5] % 3)  # imports are not timed

    rows = []
    for kind in args.kinds:
        labels = [changed(X, y, kind, args.share, np.random.default_rng(seed)) for seed in range(args.seeds)]
        runs = [measured(X, y, given, args.peer_C) for given in labels]
        for name in runs[0]:
            precision, f1, rate, *seconds = np.mean([run[name] for run in runs], axis=0)
            times = ["" if np.isnan(one) else duration(one) for one in seconds]
            rows.append([kind, name, f"{precision:.3f}", f"{f1:.3f}", f"{rate:.1%}", *times])
    print(markdown(["mistakes", "method", "average precision", "F1", "rate", "CPU", "elapsed"], rows))

    result, ours = peak_bytes(lambda: linlens.review(X, labels[0]))
    model = linlens.LogisticRegression(result.C)
    print(
        f"Peak heap: {ours / 1e6:.0f} MB; one fit: "
        f"{peak_bytes(lambda: model.fit(X, labels[0]))[1] / 1e6:.0f} MB."
    )
    result, flags = linlens.review(X, y), cleanlab(X, y, args.peer_C)[2]
    print(
        f"No label changed: {len(result.flagged)} flags, a rate of {result.noise_rate:.1%}; cleanlab: "
        f"{flags.sum()}."
    )


if __name__ == "__main__":
    main()

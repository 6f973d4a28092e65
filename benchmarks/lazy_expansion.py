"""Fit degree 3 on 20,000 x 100 without storing the 176,850 columns, and report the process's peak memory.

    python benchmarks/lazy_expansion.py [--loss logistic|hinge|squared_hinge] [--rows N] [-C VALUE]

The data is generated, so a features folder is accepted like the other benchmarks' and not read. The label
is the sign of x0*x1*x2, so that monomial should get the largest weight.
"""

import argparse
import resource
import sys

import numpy as np
from harness.machine import best_seconds, describe, duration, markdown, timed

from linlens import LinearModel, LinearSVM, LogisticRegression
from linlens.rows import as_rows

FEATURES, DEGREE, TOL = 100, 3, 1e-4
TARGET_BYTES = 2e9
COMPARED_ROWS = 1000


def sample(rows):
    X = np.random.default_rng(0).standard_normal((rows, FEATURES), dtype=np.float32)
    return X, X[:, 0] * X[:, 1] * X[:, 2] > 0


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def one_pass(block, w):
    return (block.transpose_times(block.times(w)),)


def lazy_over_stored(view):
    """The time of one float32 pass over a view, over that of the same pass on its stored columns."""
    stored, w = np.empty(view.shape, np.float32), np.ones(view.n_features, np.float32)
    for part in np.array_split(np.arange(view.n_rows), 50):
        (stored[part],) = view.select(part).scan(lambda block: (block.dense("float32"),))
    lazy, plain = (best_seconds(lambda rows=rows: rows.scan(one_pass, w)) for rows in (view, as_rows(stored)))
    return lazy / plain


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("features", nargs="?", help="not read")
    parser.add_argument("--loss", choices=["logistic", "hinge", "squared_hinge"], default="logistic")
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("-C", type=float, default=1e-3)
    args = parser.parse_args()
    X, y = sample(args.rows)
    estimator = LogisticRegression() if args.loss == "logistic" else LinearSVM(loss=args.loss)
    model = LinearModel(estimator.set_params(C=args.C, tol=TOL), degree=DEGREE)
    seconds, _ = timed(lambda: model.fit(X, y))
    peak, largest = peak_bytes(), model.get_feature_names_out()[abs(model.coef_).argmax()]
    stored = 4 * args.rows * model.coef_.shape[1]
    certificate = model.certificate_
    table = [
        ("columns", f"{model.coef_.shape[1]:,}"),
        ("if stored in float32", f"{stored / 1e9:.1f} GB"),
        ("peak resident memory", f"{peak / 1e9:.2f} GB (target: under {TARGET_BYTES / 1e9:.0f} GB)"),
        ("stored over peak", f"{stored / peak:.0f}x"),
        ("fit", f"{duration(seconds)}, {certificate.status}, gap {certificate.gap:.1e}"),
        ("passes over the rows", f"{model.estimator_.work_.passes:.0f}"),
        ("largest weight", largest),
        ("time of a lazy pass over a stored one", f"{lazy_over_stored(model.view(X[:COMPARED_ROWS])):.2f}x"),
    ]
    print(describe("numpy"), end="\n\n")
    print(
        markdown(
            [f"degree {DEGREE}, {args.rows:,} x {FEATURES}, {args.loss}, C={args.C:g}", "measured"], table
        )
    )
    return 0 if certificate.converged and peak < TARGET_BYTES else 1


if __name__ == "__main__":
    sys.exit(main())

"""The hard margin on separable 5,000 x 768 embeddings, beside libsvm and Clarabel.

    python benchmarks/hard_margin.py FEATURES_DIR

The rows are SST-2 sentences, relabelled by a logistic regression's own predictions so that they separate.
Each peer runs once, in a process that is stopped at the cap.
"""

import argparse
import multiprocessing
import time
from pathlib import Path

import numpy as np

import linlens

ROWS = 5000


def ours(X, y):
    model = linlens.LinearSVM(C=np.inf).fit(X, y)
    return model.coef_[0], model.intercept_[0]


def libsvm(X, y):
    from sklearn.svm import SVC

    model = SVC(kernel="linear", C=1e10, cache_size=2000).fit(X, y)
    return model.coef_[0], model.intercept_[0]


def clarabel(X, y):
    import clarabel
    from scipy import sparse

    penalty = sparse.diags(np.append(np.ones(X.shape[1]), 0), format="csc")
    margins = sparse.csc_matrix(-y[:, None] * np.column_stack([X, np.ones(len(X))]))
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.direct_solve_method = False, "faer"  # its supernodal solver suits dense rows
    cones = [clarabel.NonnegativeConeT(len(X))]
    theta = (
        clarabel.DefaultSolver(penalty, np.zeros(X.shape[1] + 1), margins, -np.ones(len(X)), cones, settings)
        .solve()
        .x
    )
    return np.array(theta[:-1]), theta[-1]


def timed(solver, X, y):
    solver(np.array([[0.0], [1.0]]), np.array([-1.0, 1.0]))  # imports are not timed
    start = time.perf_counter()
    w, b = solver(X, y)
    return time.perf_counter() - start, (y * (X @ w + b)).min() / np.linalg.norm(w)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", type=Path)
    parser.add_argument("--cap", type=float, default=60, help="seconds")
    args = parser.parse_args()
    data = np.load(args.features / "sst2_train.npz")
    X = data["X"][:ROWS].astype(np.float64)
    y = 2.0 * linlens.LogisticRegression().fit(X, data["y"][:ROWS]).predict(X) - 1
    print("| solver | seconds | against linlens | margin reached |\n|---|---|---|---|")
    own = None
    for name, solver in (
        ("linlens", ours),
        ('`SVC(kernel="linear", C=1e10)`', libsvm),
        ("Clarabel", clarabel),
    ):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            try:
                seconds, margin = pool.apply_async(timed, (solver, X, y)).get(args.cap + 5)
            except multiprocessing.TimeoutError:
                print(f"| {name} | over {args.cap:.0f} | over {args.cap / own:.0f}x | |", flush=True)
                continue
        own = own or seconds
        print(f"| {name} | {seconds:.2f} | {seconds / own:.1f}x | {margin:.8f} |", flush=True)


if __name__ == "__main__":
    main()

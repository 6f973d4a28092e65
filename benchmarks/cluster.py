"""linlens beside dask-ml on a local cluster of worker processes: time, objective, rounds and bytes.

    python benchmarks/cluster.py --rows 200000 --features 128

Each gets a Dask array that the workers already hold: float32 for linlens, and float64 for dask-ml, which
would otherwise convert it on every pass. dask-ml runs with and without its internal standardising, which
speeds it up but changes the penalty. Either way it penalises the intercept, and is shown on our objective.
"""

import argparse
import itertools
import tempfile
import warnings
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import LocalCluster, wait
from harness.generated import write_features
from harness.machine import describe, duration, markdown, timed
from harness.objective import objective
from harness.peers import linlens_estimator

from linlens.rows import as_rows

C, GAP = 0.01, 1e-4
# One iteration of ADMM is a whole fit of each block.
ITERATIONS = {"lbfgs": 100, "admm": 20}


def local_cluster(workers):
    """Every port, the scheduler's HTTP routes too, is on loopback."""
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )


def held(array, blocks):
    persisted = da.from_array(array, (-(-len(array) // blocks), *array.shape[1:]), name=False).persist()
    wait(persisted)
    return persisted


def fit_linlens(loss, array, y):
    rows = as_rows(array)
    return linlens_estimator(loss, C, tol=GAP).fit(rows, y), rows.meter


def traffic(arrays, y):
    lines = []
    for loss, array in itertools.product(("logistic", "hinge"), arrays):
        seconds, (model, meter) = timed(partial(fit_linlens, loss, array, y[: len(array)]))
        sizes = [f"{size / 1e6:.2f} MB" for size in (meter.bytes_sent, meter.bytes_received)]
        counts = [
            meter.rounds,
            f"{model.work_.passes:.1f}",
            *sizes,
            f"{meter.per_row_bytes / len(array):.0f} B",
        ]
        lines.append([loss, f"{len(array):,}", model.certificate_.status, duration(seconds), *counts])
    header = ["loss", "rows", "status", "time", "rounds", "passes", "sent", "received", "and for each row"]
    return markdown(header, lines)


def comparison(X, y, array, solvers):
    from dask_ml.linear_model import LogisticRegression

    fits = {"linlens": timed(lambda: fit_linlens("logistic", array, y)[0])}
    doubles, labels = array.astype(np.float64).persist(), held(y, array.numblocks[0])
    wait(doubles)
    for solver, normalize in itertools.product(solvers, (True, False)):
        limit = ITERATIONS[solver]
        peer = LogisticRegression(C=C, solver=solver, max_iter=limit, solver_kwargs={"normalize": normalize})
        name = f"dask-ml {solver}, at most {limit} iterations" + (", standardising" if normalize else "")
        fits[name] = timed(partial(peer.fit, doubles, labels))
    bound, lines = fits["linlens"][1].certificate_.dual, []
    for name, (seconds, model) in fits.items():
        value = objective(X, y, "logistic", C, np.atleast_2d(model.coef_), np.ravel(model.intercept_))
        lines.append([name, duration(seconds), f"{value:.6g}", f"{value / bound - 1:.1g}"])
    return markdown([f"logistic, {len(y):,} rows", "time", "objective", "above the lower bound"], lines)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--features", type=int, default=128)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument(
        "--solvers", nargs="*", default=list(ITERATIONS), choices=list(ITERATIONS), help="dask-ml's"
    )
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "Sending large graph")
    with (
        tempfile.TemporaryDirectory() as folder,
        local_cluster(args.workers) as cluster,
        cluster.get_client(),
    ):
        y = write_features(Path(folder) / "X.npy", args.rows, args.features)
        X, tenth = np.load(Path(folder) / "X.npy"), slice(args.rows // 10)
        array, small = held(X, args.workers), held(X[tenth], args.workers)
        fit_linlens("logistic", small, y[tenth])  # the workers' imports are not timed
        print(f"{describe('dask', 'dask-ml')}; {args.workers} workers of one thread.\n")
        print(f"{args.features:,} generated features, C={C}, to a gap of {GAP}:\n")
        print(traffic((small, array), y), flush=True)
        if args.solvers:
            print(comparison(X, y, array, args.solvers))


if __name__ == "__main__":
    main()

"""linlens beside dask-ml on a local cluster of worker processes: time, objective, rounds and bytes.

    python benchmarks/cluster.py --rows 400000 --features 256

Both get the same Dask array, already held by the workers. dask-ml runs with its default limit of 100
iterations, with and without its internal standardising (which changes the penalty, but speeds it up).
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import dask.array as da
import numpy as np
from dask_ml.linear_model import LogisticRegression
from distributed import LocalCluster, wait
from harness.generated import write_features
from harness.machine import describe, duration, markdown, timed
from harness.objective import objective
from harness.peers import linlens_estimator

from linlens.rows import as_rows

C, GAP = 0.01, 1e-4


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


def traffic_line(loss, array, y):
    seconds, (model, meter) = timed(lambda: fit_linlens(loss, array, y))
    sizes = [f"{size / 1e6:.2f} MB" for size in (meter.bytes_sent, meter.bytes_received)]
    counts = [meter.rounds, f"{model.work_.passes:.1f}", *sizes, f"{meter.per_row_bytes / len(y):.0f} B"]
    return seconds, model, [loss, f"{len(y):,}", model.certificate_.status, duration(seconds), *counts]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--features", type=int, default=256)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--solvers", nargs="*", default=["lbfgs", "admm"], help="dask-ml's")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "Sending large graph")
    with (
        tempfile.TemporaryDirectory() as folder,
        local_cluster(args.workers) as cluster,
        cluster.get_client(),
    ):
        y = write_features(Path(folder) / "X.npy", args.rows, args.features)
        X, tenth = np.load(Path(folder) / "X.npy"), slice(args.rows // 10)
        array, labels, small = (held(values, args.workers) for values in (X, y, X[tenth]))
        fit_linlens("logistic", small, y[tenth])  # the workers' imports are not timed
        traffic = [traffic_line(loss, small, y[tenth])[2] for loss in ("logistic", "hinge")]
        seconds, ours, line = traffic_line("logistic", array, y)
        traffic += [line, traffic_line("hinge", array, y)[2]]
        fits = {"linlens": (seconds, ours)}
        for solver in args.solvers:
            for normalize in (True, False):
                peer = LogisticRegression(C=C, solver=solver, solver_kwargs={"normalize": normalize})
                name = f"dask-ml {solver}" + (", standardising" if normalize else "")
                fits[name] = timed(lambda peer=peer: peer.fit(array, labels))
    lines = []
    for name, (seconds, model) in fits.items():
        value = objective(X, y, "logistic", C, np.atleast_2d(model.coef_), np.ravel(model.intercept_))
        lines.append([name, duration(seconds), f"{value:.6g}", f"{value / ours.certificate_.dual - 1:.1g}"])
    print(f"{describe('dask', 'dask-ml')}; {args.workers} workers of one thread.\n")
    print(f"Logistic regression on {args.rows:,} x {args.features:,} float32, C={C}:\n")
    print(markdown(["solver", "time", "objective", "above the lower bound"], lines))
    header = ["loss", "rows", "status", "time", "rounds", "passes", "sent", "received", "and for each row"]
    print(markdown(header, sorted(traffic, key=lambda line: line[0])))


if __name__ == "__main__":
    main()

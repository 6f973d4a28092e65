"""linlens beside its peers: the wall time of `fit`, on two threads, to within 1e-4 of the optimum.

    python benchmarks/speed.py FEATURES --data DATA --results ~/speed.json --family tuning --seed 0

The dense and L1 workloads are drawn from the seed: model, layer, pooling, data, rows, classes, scaling and C.
Tune on the tuning family only, and publish a seed of the fresh one that has not been run before.

linlens runs with tol=1e-4, certificate included. Each peer gets its best solver and input layout and the
loosest tolerance that arrives; one that penalises the intercept may be judged on its own objective. On the
path, each of the 50 fits must arrive. A peer that has not arrived at the cap counts as the cap.

The calibration, which finds those tolerances, can run on a busy machine. The timing needs an idle one.
Both are kept in the results file, so a second run takes up what the first left. It needs Linux and the
`peers` dependency group; `harness/l1_peers.py` says what the L1 suite needs besides.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

from harness import tables
from harness.calibration import Calibration
from harness.judge import Judge
from harness.l1_peers import l1_entrants
from harness.machine import describe, matrix_rate
from harness.peers import THREADS, entrants
from harness.sources import FAMILIES
from harness.timing import time_workload
from harness.workloads import SHAPES, draw, load_job
from threadpoolctl import threadpool_limits

# Two targets name a library, whether or not it is the fastest. LinearSVC is LIBLINEAR without its fixed limit
# on iterations.
RIVALS = {"sparse": ("LIBLINEAR", "scikit-learn LinearSVC"), "small": ("scikit-learn",)}
PACKAGES = ("numpy", "scikit-learn", "liblinear-multicore", "rehline", "snapml", "cyanure", "glum", "skglm")
# The workers are forked, and would each import these again.
MODULES = ("sklearn.svm", "cyanure.estimators", "glum", "liblinear.liblinearutil", "rehline", "snapml")
DRAWN = ("dense", "l1")


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("features", type=Path, help="the folder that features.py has filled")
    add("--data", type=Path, default=os.environ.get("LINLENS_DATA"), help="the folder with a9a/ and mr/")
    add("--results", type=Path, default=Path(tempfile.gettempdir()) / "linlens-speed.json")
    add("--suites", nargs="+", choices=[*DRAWN, *sorted({each.suite for each in SHAPES})], default=DRAWN)
    add("--family", choices=FAMILIES, default="tuning", help="the models whose features are drawn")
    add("--seed", type=int, default=0)
    add("--count", type=int, default=12, help="workloads in each drawn suite")
    add("--only", nargs="+", metavar="TEXT", help="only workloads whose name contains one of these")
    add("--skip", nargs="+", metavar="TEXT", default=(), help="no workload whose name contains one of these")
    add("--calibrate", action="store_true", help="find the peers' settings, and time nothing")
    add("--retime", action="store_true", help="time again what the results file already has")
    add("--minutes", type=float, default=10, help="a workload's search gives lower bounds after this long")
    add("--cap", type=float, default=10, help="seconds that one fit may take")
    add("--repeats", type=int, default=5)
    add("--all", action="store_true", help="also print every entrant's setting and time")
    return parser.parse_args()


def chosen_workloads(args):
    drawn = [each for suite in DRAWN for each in draw(args.family, args.seed, suite, args.count)]
    return [
        workload
        for workload in (*drawn, *SHAPES)
        if workload.suite in args.suites
        and (not args.only or any(text in workload.name for text in args.only))
        and not any(text in workload.name for text in args.skip)
    ]


class Results:
    """The JSON file. It is replaced whole, so an interrupted run loses one fit at most."""

    def __init__(self, path):
        self._path = path
        self._content = json.loads(path.read_text()) if path.exists() else {}

    def section(self, kind, workload):
        return self._content.setdefault(kind, {}).setdefault(workload.name, {})

    def save(self):
        draft = self._path.with_suffix(".partial")
        draft.write_text(json.dumps(self._content, indent=1))
        draft.replace(self._path)


def run_workload(workload, args, results):
    job = load_job(workload, args.features, args.data)
    judge = Judge(job, results.section("optima", workload))
    stored = results.section("calibration", workload)
    field = list(l1_entrants(job)) if job.l1_ratio else entrants(job)
    calibration = Calibration(field, stored, args.cap, RIVALS.get(workload.suite, ()))
    contenders = calibration.contenders()
    calibration.run(job, judge, time.monotonic() + 60 * args.minutes, results.save)
    timing = results.section("timing", workload)
    if args.retime or "seconds" not in timing or calibration.contenders() != contenders:
        timing.clear()
        if not args.calibrate:
            timing |= time_workload(job, calibration, judge, args.repeats)
    results.save()
    return tables.Outcome(workload, job.X.shape, calibration, timing)


def main():
    args = parse_arguments()
    for name in (*MODULES, "linlens.estimators.classifiers"):
        import_module(name)
    threadpool_limits(THREADS)
    results, workloads = Results(args.results), chosen_workloads(args)
    outcomes = []
    for position, workload in enumerate(workloads):
        print(f"[{position + 1}/{len(workloads)}] {workload.name}", file=sys.stderr)
        outcomes.append(run_workload(workload, args, results))
    print(f"{describe(*PACKAGES)}; {THREADS} threads.\n")
    if not args.calibrate:
        parts = (
            tables.comparison(outcomes),
            tables.summary(outcomes, "dense"),
            tables.summary(outcomes, "l1"),
            tables.floors(outcomes, matrix_rate()),
        )
        print(*filter(None, parts), sep="\n")
    if args.all or args.calibrate:
        print(tables.every_entrant(outcomes))


if __name__ == "__main__":
    main()

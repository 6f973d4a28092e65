"""Where users wait: a whole probe, very many classes, awkward scales, a process's start and a first fit.

    python benchmarks/waiting.py DATA FEATURES [probe] [dense] [classes] [scales] [words] [start] [first]

The probe and the dense suite run beside the last release, which is taken from git. Install linlens with its
bytecode compiled, as pip does.
"""

import argparse
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from harness.machine import describe, duration, timed
from harness.workloads import SHAPES, Workload, draw, load_job
from sklearn import linear_model
from sklearn.feature_extraction.text import TfidfVectorizer

import linlens

RELEASE = "06886dc"
PROBE = """
import sys, time, numpy as np, linlens
files = (np.load(f"{sys.argv[1]}/banking77_{part}.npz") for part in ("train", "test"))
train, test = ((file["X"], file["y"]) for file in files)
linlens.probe(train[0][::40], np.arange(len(train[0][::40])) % 2)  # the imports are not timed
start = time.perf_counter()
accuracy = linlens.probe(*train, test=test).test.accuracy
print(time.perf_counter() - start, accuracy)
"""
DENSE = """
import pathlib, pickle, sys, time, linlens
for X, y, loss, C in pickle.loads(pathlib.Path(sys.argv[1]).read_bytes()):
    model = (linlens.LinearSVM if loss == "hinge" else linlens.LogisticRegression)(C=C, tol=1e-4)
    seconds = []
    while sum(seconds) < 0.2:
        start = time.perf_counter()
        model.fit(X, y)
        seconds.append(time.perf_counter() - start)
    print(min(seconds))
"""
SCRIPT = """
import sys
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LogisticRegression
X, y = load_svmlight_file(sys.argv[1])
print(LogisticRegression().fit(X, y).score(X, y))
"""


FIRST = """
import pickle, sys, time
start = time.perf_counter()
from linlens import LogisticRegression
print(time.perf_counter() - start)
with open(sys.argv[1], "rb") as file:
    X, y, C, l1_ratio = pickle.load(file)
for _ in range(2):
    start = time.perf_counter()
    LogisticRegression(C, tol=1e-4, l1_ratio=l1_ratio).fit(X, y)
    print(time.perf_counter() - start)
"""


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, **options).stdout


def medians(actions, repeats):
    """Of interleaved runs."""
    runs = [[timed(action)[0] for action in actions] for _ in range(repeats)]
    return [statistics.median(seconds) for seconds in zip(*runs, strict=True)]


def then_and_now(script, *arguments):
    """The medians of the numbers that the script prints, under the release and under this code."""
    with tempfile.TemporaryDirectory() as folder:
        run("tar", "x", "-C", folder, input=run("git", "archive", RELEASE, "src"))
        settings = ({**os.environ, "PYTHONPATH": f"{folder}/src"}, os.environ)
        runs = [
            [run(sys.executable, "-c", script, *arguments, env=env).split() for env in settings]
            for _ in range(3)
        ]
    return np.median(np.array(runs).astype(float), axis=0)


def probe(args):
    (then, old), (now, new) = then_and_now(PROBE, args.features)
    print(
        f"Banking77: {duration(now)} ({new:.4f}); the release {duration(then)} ({old:.4f}); {then / now:.2f}x"
    )


def dense(args):
    drawn = (*draw("tuning", 0, "dense", 8), *(each for each in SHAPES if each.suite == "small"))
    jobs = [load_job(each, args.features, args.data) for each in drawn]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "jobs").write_bytes(pickle.dumps([(job.X, job.y, job.loss, *job.Cs) for job in jobs]))
        then, now = then_and_now(DENSE, f"{folder}/jobs")
    mean = statistics.geometric_mean(now / then)
    print(f"The dense suite: {mean:.2f} of the release's time; each fit {np.round(now / then, 2)}")


def classes(_args):
    rng, ours = np.random.default_rng(0), []
    for count in (200, 2000):
        y = np.arange(4000) % count
        X = rng.normal(size=(count, 16))[y] + rng.normal(size=(4000, 16))
        models = linlens.LogisticRegression(), linear_model.LogisticRegression()
        own, theirs = medians([partial(model.fit, X, y) for model in models], 3)
        steps = f"{models[0].n_iter_[0]} steps, {models[0].certificate_.status}"
        print(f"{count} classes: {duration(own)} ({steps}); scikit-learn's defaults {duration(theirs)}")
        ours.append(own)
    print(f"Ten times the classes: {ours[1] / ours[0]:.1f} times the time")


def scales(_args):
    rng = np.random.default_rng(0)
    for model, shape, units in (
        (linlens.LinearSVM(C=1e3), (40, 70), 1e5),
        (linlens.LogisticRegression(C=100), (300, 1000), np.logspace(-2, 5, 1000)),
    ):
        for dtype in ("float32", "float64"):
            X, y = rng.normal(size=shape), np.arange(shape[0]) % 4
            well, badly = medians([partial(model.fit, each.astype(dtype), y) for each in (X, X * units)], 3)
            print(
                f"{model}, {dtype}: {model.certificate_.status} in {badly / well:.1f} times {duration(well)}"
            )


def words(args):
    rows = linlens.read(args.data / "trec" / "TREC.train", text=True, label="coarse")
    X, y = TfidfVectorizer(ngram_range=(1, 2)).fit_transform(rows.texts).sorted_indices(), np.asarray(rows.y)
    for C in (3, 30):
        fit = partial(linlens.LogisticRegression(C, l1_ratio=1).fit, X)
        joint, *each = medians([partial(fit, labels) for labels in (y, *(y == np.unique(y)[:, None]))], 3)
        print(f"Multinomial L1, C={C}: {duration(joint)}, {joint / sum(each):.2f} of its classes one by one")


def start(args):
    file = args.data / "heart_scale" / "heart_scale"
    command = partial(run, Path(sys.executable).with_name("linlens"), "fit", file)
    ours, theirs = medians([command, partial(run, sys.executable, "-c", SCRIPT, file)], 9)
    print(f"linlens fit heart_scale: {duration(ours)}, {ours / theirs:.2f} of a scikit-learn script's time")


def first(args):
    shapes = [Workload("first", source, "logistic") for source in ("wide", "mr_tfidf", "a9a")]
    sparse_l1 = Workload("l1", "mr_tfidf", "logistic", strength=30)
    for workload in (*draw("tuning", 0, "dense", 1), *shapes, draw("tuning", 0, "l1", 2)[1], sparse_l1):
        job = load_job(workload, args.features, args.data)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "job").write_bytes(pickle.dumps((job.X, job.y, *job.Cs, job.l1_ratio)))
            command, fresh = (sys.executable, "-c", FIRST, f"{folder}/job"), {"NUMBA_CACHE_DIR": folder}
            (_, ever, _), (imports, later, warm) = (
                [duration(float(word)) for word in run(*command, env=os.environ | fresh).split()]
                for _ in range(2)
            )
        print(f"{workload.name}: first ever {ever}, later {later}, warm {warm}; imports {imports}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (probe, dense, classes, scales, words, start, first)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("features", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(describe("numpy", "scikit-learn"), end="\n\n")
    for name in arguments.parts:
        parts[name](arguments)

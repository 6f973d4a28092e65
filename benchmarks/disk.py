"""Fits and a whole probe on a generated file, read from the page cache: time, passes and heap.

    python benchmarks/disk.py SCRATCH_FOLDER --gigabytes 8

The folder needs room for 1.2 times that size, and the machine memory for twice that size: the file in the
page cache, and its copy for the fit in memory. The files are removed afterwards. It needs Linux.
"""

import argparse
import math
import sys
import tempfile
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from harness.generated import write_features
from harness.machine import describe, duration, markdown, timed
from harness.peers import linlens_estimator
from safetensors.numpy import save_file

import linlens
from linlens.rows.storage.shards import open_shards

C, GAP = 0.01, 1e-4
LOSSES = ("logistic", "hinge")
SHARDS = 8


def with_peak_heap(action):
    """Seconds, the result, and the most memory that the whole process held apart from mapped files."""
    process, done, sizes = psutil.Process(), threading.Event(), [0]

    def watch():
        while not done.wait(0.02):
            memory = process.memory_info()
            sizes.append(memory.rss - memory.shared)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        seconds, result = timed(action)
    finally:
        done.set()
        watcher.join()
    heap = f"{max(sizes) / 1e9:.2f} GB"
    print(f"{duration(seconds)}, {heap}", file=sys.stderr)
    return seconds, result, heap


def fit(loss, X, y):
    model = linlens_estimator(loss, C, tol=GAP).fit(X, y)
    if model.certificate_.status != "certified":
        raise SystemExit(f"The {loss} fit was not certified: {model.certificate_}")
    return model


def fit_seconds(loss, X, y, repeats=1):
    return min(timed(lambda: fit(loss, X, y))[0] for _ in range(repeats))


def large_file(path, y, with_probe):
    def mapped():
        return np.load(path, mmap_mode="r")

    # The fits in memory come last, so that their copy is in nobody's heap.
    streamed = {loss: with_peak_heap(lambda loss=loss: fit(loss, mapped(), y)) for loss in LOSSES}
    probed = [probe_line(mapped(), y)] if with_probe else []
    X, tenth, lines = np.load(path), slice(len(y) // 10), []
    for loss, (seconds, model, heap) in streamed.items():
        in_memory, on_a_tenth = fit_seconds(loss, X, y), fit_seconds(loss, mapped()[tenth], y[tenth], 3)
        costs = [duration(seconds), f"{model.work_.passes:.1f}", heap, f"{model.certificate_.gap:.1g}"]
        lines.append([f"{loss} fit", *costs, f"{seconds / in_memory:.2f}x", f"{seconds / on_a_tenth:.1f}x"])
    header = ["work", "time", "passes", "peak heap", "gap", "against memory", "against a tenth of the rows"]
    return markdown(header, lines + probed)


def probe_line(X, y):
    seconds, result, heap = with_peak_heap(lambda: linlens.probe(X, y))
    return ["probe", duration(seconds), f"{result.passes:.1f}", heap, f"{result.certificate.gap:.1g}", "", ""]


def write_parquet(part, path):
    vectors = pa.FixedSizeListArray.from_arrays(pa.array(part.ravel()), part.shape[1])
    pq.write_table(pa.table({"X": vectors}), path, use_dictionary=False)


def formats(X, y, scratch):
    """Each folder is opened afresh for each fit, so decoding Parquet is timed too."""
    kinds = [
        ("npy", np.float32, lambda part, path: np.save(path, part)),
        ("npy", np.float16, lambda part, path: np.save(path, part)),
        ("safetensors", ml_dtypes.bfloat16, lambda part, path: save_file({"X": part}, path)),
        ("parquet", np.float32, write_parquet),
    ]
    lines = []
    for suffix, dtype, write in kinds:
        stored = np.array(X, dtype)
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            paths = [Path(folder) / f"{number}.{suffix}" for number in range(SHARDS)]
            for part, path in zip(np.array_split(stored, SHARDS), paths, strict=True):
                write(part, path)
            in_memory = fit_seconds("logistic", stored, y, 2)
            seconds = min(fit_seconds("logistic", open_shards(paths), y) for _ in range(2))
        lines.append([f"{suffix}, {stored.dtype}", duration(seconds), f"{seconds / in_memory:.2f}x"])
    return markdown([f"{SHARDS} shards, {len(y):,} rows", "logistic fit", "against memory"], lines)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--gigabytes", type=float, default=8)
    parser.add_argument("--features", type=int, default=1024)
    parser.add_argument("--no-probe", action="store_true")
    args = parser.parse_args()
    n_rows = math.ceil(args.gigabytes * 1e9 / (4 * args.features))
    with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
        path = Path(folder) / "X.npy"
        y = write_features(path, n_rows, args.features)
        X, tenth = np.load(path, mmap_mode="r"), slice(n_rows // 10)
        for loss in LOSSES:  # imports and compilation are not timed
            fit(loss, X[:5000], y[:5000])
        print(f"{describe('numpy')}.\n\n{n_rows:,} x {args.features:,} float32, {X.nbytes / 1e9:.1f} GB:\n")
        print(large_file(path, y, not args.no_probe), flush=True)
        print(formats(X[tenth], y[tenth], folder))


if __name__ == "__main__":
    main()

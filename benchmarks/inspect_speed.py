"""The inspector's time beside one blocked float64 `X.T @ X`, its heap, and how it grows with the rows.

    python benchmarks/inspect_speed.py FEATURES_FOLDER [ROWS]

The rows are SST-2's DistilBERT features with noise added, in a temporary memory-mapped float32 file (3 GB for
the default 1,000,000). Each time is the best of two; the heap is traced in a run of its own.
"""

from __future__ import annotations

import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np

import linlens
from linlens.rows.threads import parallel_map, thread_count

BLOCK = 4096


def write_rows(real: np.ndarray, count: int, path: Path) -> np.ndarray:
    rng = np.random.default_rng(0)
    noise = 0.3 * real.std(axis=0) * rng.standard_normal(real.shape, dtype=np.float32)
    X = np.lib.format.open_memmap(path, "w+", np.float32, (count, real.shape[1]))
    for turn, start in enumerate(range(0, count, len(real))):
        X[start : start + len(real)] = (real + np.roll(noise, turn, axis=0))[: count - start]
    X.flush()
    return np.load(path, mmap_mode="r")


def gram(X: np.ndarray) -> np.ndarray:
    total = np.zeros((X.shape[1], X.shape[1]))
    for start in range(0, len(X), BLOCK):
        block = X[start : start + BLOCK].astype(np.float64)
        total += block.T @ block
    return total


def gram_by_shares(X: np.ndarray) -> np.ndarray:
    """Each thread takes its own blocks, so the conversion is parallel too."""
    return sum(parallel_map(gram, np.array_split(X, thread_count())))


def seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(2):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def heap_megabytes(work: Callable[[], object]) -> float:
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def main(features: Path, count: int) -> None:
    real = dict(np.load(features / "sst2_train.npz"))
    small = seconds(lambda: linlens.inspect(real["X"], real["y"]))
    with tempfile.TemporaryDirectory() as folder:
        X = write_rows(real["X"], count, Path(folder) / "X.npy")
        y = np.resize(real["y"], count)
        floor = min(seconds(lambda: gram(X)), seconds(lambda: gram_by_shares(X)))
        whole = seconds(lambda: linlens.inspect(X, y))
        tenth = seconds(lambda: linlens.inspect(X[: count // 10], y[: count // 10]))
        heap = heap_megabytes(lambda: linlens.inspect(X, y))
    print("| measure | value | ratio | target |\n|---|--:|--:|--:|")
    print(f"| blocked float64 `X.T @ X`, {count:,} x {X.shape[1]}, memory-mapped | {floor:.2f} s | 1 | |")
    print(f"| `inspect` with labels | {whole:.2f} s | {whole / floor:.2f} | at most 2 |")
    print(f"| a tenth of the rows; all over a tenth | {tenth:.2f} s | {whole / tenth:.1f} | at most 12 |")
    print(f"| peak heap, with labels | {heap:.0f} MB | | under 1,000 MB |")
    print(f"| `sst2_train` with labels, {len(real['X']):,} rows in memory | {small:.2f} s | | |")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) == 3 else 1_000_000)

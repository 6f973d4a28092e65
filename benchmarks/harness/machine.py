"""What this machine can do at best, and how results are printed."""

import os
import platform
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np


def best_seconds(action, repeats=5):
    return min(timed(action)[0] for _ in range(repeats))


def timed(action):
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def pass_seconds(X):
    """Reading X once, from whichever level of memory holds it."""
    w = np.ones(X.shape[1], X.dtype)
    return best_seconds(lambda: X @ w, repeats=9)


def matrix_rate():
    """Float32 operations a second, in a large matrix product."""
    size = 2048
    A, B = np.ones((2, size, size), np.float32)
    return 2 * size**3 / best_seconds(lambda: A @ B)


def describe(*packages):
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    processor = next(
        (line.split(":")[1].strip() for line in lines if "model name" in line), platform.machine()
    )
    versions = "".join(f", {package} {version(package)}" for package in packages)
    return f"{processor}, {os.cpu_count()} cores, Python {platform.python_version()}{versions}"


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{seconds * 1000:.3g} ms"


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines) + "\n"

"""Helpers for the inspector's tests."""

import sys
from importlib import import_module
from pathlib import Path

import numpy as np


def faults(inspection):
    """The codes of the warnings and errors."""
    return [finding.code for finding in inspection.at_least("warning")]


def gaussian(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def from_benchmarks(name):
    """The planted faults and real samples are the ones that the manual's table is made from."""
    folder = str(Path(__file__).parents[2] / "benchmarks")
    sys.path.insert(0, folder)
    try:
        return import_module(name)
    finally:
        sys.path.remove(folder)


def assert_same(left, right, path="", tolerance=1e-7):
    """Two results of `to_dict`, equal up to rounding."""
    if isinstance(left, dict):
        assert left.keys() == right.keys(), path
        for key in left:
            assert_same(left[key], right[key], f"{path}.{key}", tolerance)
    elif isinstance(left, list):
        assert len(left) == len(right), path
        for index, pair in enumerate(zip(left, right, strict=True)):
            assert_same(*pair, f"{path}[{index}]", tolerance)
    elif isinstance(left, float):
        assert abs(left - right) <= tolerance * (abs(right) + 1e-3), f"{path}: {left} != {right}"
    else:
        assert left == right, f"{path}: {left!r} != {right!r}"

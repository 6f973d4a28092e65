"""Losses and certified solvers, over row blocks."""

from linlens.solve.design import Design, prepare
from linlens.solve.fit import solve
from linlens.solve.path import Path, select_c
from linlens.solve.problem import Solution, Task

__all__ = ["Design", "Path", "Solution", "Task", "prepare", "select_c", "solve"]

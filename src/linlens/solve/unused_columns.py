"""Solve a very wide sparse problem on the columns that its rows use.

Any other column has the weight zero at the optimum, and adds nothing to the primal or the dual objective, so
the narrow problem's certificate is the wide one's.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from linlens.errors import InputError
from linlens.records.text import size_in_words
from linlens.rows.memory import memory_limit
from linlens.rows.views.used_columns import used_columns, widened
from linlens.solve.design import prepare
from linlens.solve.problem import Problem, Solution


@dataclass(frozen=True)
class UsedColumns:
    """`problem` has only the `columns` of a matrix of this `width`."""

    problem: Problem
    columns: np.ndarray
    width: int

    @classmethod
    def of(cls, problem: Problem) -> UsedColumns | None:
        """None unless the rows have more columns than values."""
        rows = problem.design.source
        if (used := used_columns(rows)) is None:
            return None
        _require_room((problem.target.outputs, rows.n_features))
        design = prepare(used[0], problem.design.fit_intercept)
        return cls(replace(problem, design=design), used[1], rows.n_features)

    def narrowed(self, start: Solution | None) -> Solution | None:
        return start and replace(start, coef=start.coef[:, self.columns], curvature=None)

    def widened(self, found: Solution) -> Solution:
        return replace(found, coef=self.spread(found.coef), curvature=None)

    def spread(self, weights: np.ndarray) -> np.ndarray:
        """With zeros for the unused columns along the last axis. An intercept after them stays last."""
        extra = weights.shape[-1] - len(self.columns)
        _require_room((*weights.shape[:-1], self.width + extra))
        return widened(weights, np.append(self.columns, self.width + np.arange(extra)), self.width + extra)


def _require_room(shape: tuple[int, ...]) -> None:
    if (size := 8 * math.prod(shape)) > memory_limit():
        raise InputError(
            f"The weights of {shape[-1]:,} features would take {size_in_words(size)}, and there is "
            f"{size_in_words(memory_limit())} of memory. Most are unused: renumber or hash the features."
        )

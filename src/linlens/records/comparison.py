"""How two vectors, or a direction and a hyperplane, stand to each other."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from linlens.records.result import Result


@dataclass(frozen=True, eq=False)
class Comparison(Result):
    """Four measures of each pair of vectors, as arrays or tensors like the input.

    A zero vector has no direction: its cosine and angle are NaN, and `undefined` lists those pairs.
    """

    dot: Any
    cosine: Any
    angle_degrees: Any
    distance: Any
    undefined: tuple[Any, ...] = ()


@dataclass(frozen=True, eq=False)
class Alignment(Result):
    """The angle between two directions, beside what chance gives in as many dimensions.

    A uniformly random direction has a cosine of 0 give or take `random_cosine`, which is `1/sqrt(d)`, and
    95% of them fall within `random_angle_degrees`. `p_value` is the share of them that lie at least as near
    the same line, in either sense.
    """

    cosine: float
    angle_degrees: float
    dimensions: int
    random_cosine: float
    random_angle_degrees: tuple[float, float]
    p_value: float

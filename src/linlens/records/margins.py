"""Where labelled rows stand against a linear decision.

A row's functional margin is `y * s` for one hyperplane. With a score for each class it is the row's own
score less its best rival's. Its distance is the same in the units of X, positive on its own side.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from linlens.records.result import NOT_IN_JSON, Result

REGIONS = ("wrong_side", "inside", "beyond")
# A solver leaves its support vectors this near the margin, on either side. They count as on it.
_ON_THE_MARGIN = 1e-6


def region_codes(functional: np.ndarray) -> np.ndarray:
    """Positions in `REGIONS`."""
    return np.digitize(functional, (0, 1 - _ON_THE_MARGIN))


def hinge_losses_of(functional: np.ndarray) -> np.ndarray:
    return np.maximum(1 - functional, 0)


@dataclass(frozen=True)
class PlacedRow:
    row: int
    label: Any
    prediction: Any
    functional_margin: float
    distance: float


@dataclass(frozen=True, eq=False)
class ClassMargins(Result):
    """The figures of `Margins` for one class. They are NaN where it has no rows."""

    label: Any
    rows: int
    wrong_side: float
    inside: float
    beyond: float
    hinge_loss: float
    margin: float
    nearest: tuple[PlacedRow, ...]
    worst: tuple[PlacedRow, ...]


@dataclass(frozen=True, eq=False)
class DistanceHistogram:
    """`counts[i, j]` rows of class i lie between `edges[j]` and `edges[j + 1]`.

    For one hyperplane these are signed distances, positive towards the second class. Otherwise
    `towards_own_class` is set, and a row is positive when it is classified rightly.
    """

    edges: np.ndarray
    counts: np.ndarray
    towards_own_class: bool


@dataclass(frozen=True, eq=False)
class Boundary:
    """A sample of rows with two features, and `scores[i, j]` at the point `(ticks[0, j], ticks[1, i])`."""

    names: tuple[str, ...]
    points: np.ndarray
    codes: np.ndarray
    ticks: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True, eq=False)
class Margins(Result):
    """The shares of rows whose functional margin is below 0, from 0 up to 1, and at or beyond 1.

    `margin` is `1/||w||` and `corridor` twice that; with a score for each class they are the narrowest
    between any two classes. `nearest` lists the rows nearest the margin, where the functional margin is 1,
    and `worst` those furthest on the wrong side. `per_class` repeats the figures for the rows of each class.
    A one-vs-rest model also has `one_vs_rest`: all rows against each class's own hyperplane, as it was
    trained. `support_vectors` counts the training rows with a multiplier, and is None for a model
    that has no multipliers. `boundary` is what the report draws of two features.

    `functional_margins`, `hinge_losses` and `regions` have an entry for each row.
    """

    json_properties = ("corridor",)
    main_table = "per_class"

    rows: int
    classes: tuple[Any, ...]
    wrong_side: float
    inside: float
    beyond: float
    hinge_loss: float
    margin: float
    nearest: tuple[PlacedRow, ...]
    worst: tuple[PlacedRow, ...]
    per_class: tuple[ClassMargins, ...]
    histogram: DistanceHistogram | None
    one_vs_rest: tuple[ClassMargins, ...] = ()
    support_vectors: int | None = None
    boundary: Boundary | None = field(default=None, metadata=NOT_IN_JSON)
    functional_margins: np.ndarray = field(default_factory=lambda: np.zeros(0), metadata=NOT_IN_JSON)

    @property
    def hinge_losses(self) -> np.ndarray:
        return hinge_losses_of(self.functional_margins)

    @property
    def regions(self) -> np.ndarray:
        """Each is "wrong_side", "inside" or "beyond"."""
        return np.array(REGIONS)[region_codes(self.functional_margins)]

    @property
    def corridor(self) -> float:
        return 2 * self.margin

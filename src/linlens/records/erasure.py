"""What an eraser proved on its own rows, and what it leaves on fresh ones."""

from __future__ import annotations

from dataclasses import dataclass

from linlens.records.certificate import Certificate
from linlens.records.result import Result
from linlens.records.scores import Interval


@dataclass(frozen=True, eq=False)
class Guarantee(Result):
    """A certified refit on erased rows, for each of the concept's columns.

    `gain` is an upper bound on the share of the best constant's loss that any linear model saves, at C=1 on
    standardised features. It is 0 but for rounding where nothing linear is left, and then `holds`.
    """

    holds: bool
    gain: float
    rows: int
    certificates: tuple[Certificate, ...]


@dataclass(frozen=True)
class Readability:
    """A probe's held-out `score`, beside that of a `constant` answer. `accessible` says that it beats chance.

    The `metric` is "accuracy", or "auroc" for unbalanced classes, or "r2".
    """

    metric: str
    score: float
    interval: Interval
    constant: float
    accessible: bool


@dataclass(frozen=True, eq=False)
class Leakage(Result):
    """A probe `before` the erasure, and one refitted `after` it. Eraser, probes and test share no row.

    `removed` is the share of the probe's lead over a constant answer that went; None where it had no lead.
    """

    before: Readability
    after: Readability
    removed: float | None
    probe_rows: int
    test_rows: int

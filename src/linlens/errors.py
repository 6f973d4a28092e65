"""Every exception that linlens raises on purpose."""

from __future__ import annotations

from typing import Any


class LinlensError(Exception):
    """The base of all linlens errors."""


class InputError(LinlensError, ValueError):
    """The input cannot be used. The message says what came, what was expected and what to do."""


class MissingExtraError(LinlensError, ImportError):
    """An optional dependency is not installed."""

    @classmethod
    def naming(cls, extra: str, purpose: str) -> MissingExtraError:
        return cls(
            f"{purpose} needs the '{extra}' extra, which is not installed. "
            f'In a clone of linlens, run: pip install ".[{extra}]"'
        )


class NotSeparableError(LinlensError):
    """No hyperplane separates the classes, so there is no hard margin.

    `witness` holds one non-negative weight per row. The weights of each class sum to 1, and the two
    weighted averages of the rows coincide: no hyperplane can put that point on both of its sides.
    """

    def __init__(self, message: str, witness: Any = None) -> None:
        super().__init__(message)
        self.witness = witness


class NoFiniteOptimumError(LinlensError):
    """The unpenalised loss keeps falling as the weights grow, so no finite weights minimise it."""

"""A probe's score at every token of a text."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from linlens.records.result import Result, rows_of


@dataclass(frozen=True, eq=False)
class TokenScores(Result):
    """`tokens[i]` is `text[offsets[i, 0] : offsets[i, 1]]`, and is empty for a special token or a prefix.

    They are the tokens that the model pools. A chat's `text` is what its template makes of it.
    `scores` has the shape that `decision_function` would give for one row a token, and `predicted` is what
    the model would answer there. `evidence` is one number a token, which the shades show: above zero it
    speaks for `label`, or for a numeric target lies above the text's mean. `encoder` names the recipe.
    """

    text: str
    tokens: tuple[str, ...]
    offsets: np.ndarray
    scores: np.ndarray
    predicted: np.ndarray
    label: Any
    evidence: np.ndarray
    encoder: str
    notes: tuple[str, ...]

    main_table = "tokens"

    def _tables(self) -> dict[str, Any]:
        columns = {"token": self.tokens, "start": self.offsets[:, 0], "end": self.offsets[:, 1]}
        return {"tokens": rows_of(columns | {"predicted": self.predicted, "evidence": self.evidence})}


@dataclass(frozen=True, eq=False)
class ScoredTexts(Result):
    """The first `texts` of a file of `rows`, each beside the model's answer for the whole of it."""

    texts: tuple[TokenScores, ...]
    predictions: tuple[Any, ...]
    rows: int

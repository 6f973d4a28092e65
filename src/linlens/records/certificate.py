"""What a fit proved about itself."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Literal

Status = Literal["certified", "stationary", "constant", "max_iter", "stalled"]


@dataclass(frozen=True)
class Certificate:
    """`dual <= optimum <= primal`, each rounded outwards by its own error, and
    `gap = (primal - dual) / primal`.

    `status` is "certified" when `gap <= tol`; "max_iter" when the steps ran out first; "stalled" when
    float64 could not reach or prove it. Unpenalised logistic regression has no lower bound: `dual` and `gap`
    are None, and "stationary" says that Newton's method converged to finite weights. One of many
    targets that never varies is "constant": it is not fitted, and its one class is always predicted.
    """

    status: Status
    primal: float
    dual: float | None
    gap: float | None

    @property
    def converged(self) -> bool:
        return self.status in ("certified", "stationary", "constant")

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

"""Any model's objective, beside the certified optimum of the same problem.

objective = 0.5 * ||W||^2 + C * sum_i weight_i * loss_i        excess = objective / optimum - 1
"""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from linlens.data.target import weighted_classes
from linlens.errors import InputError
from linlens.estimators.classifiers import classifier_for
from linlens.estimators.options import require_c, require_choice
from linlens.geometry.margins import hinge_losses
from linlens.geometry.scores import log_probabilities, predicted_codes, scores_of
from linlens.records.audit import Audit
from linlens.records.certificate import Certificate
from linlens.rows import Rows

# Within this share of the optimum, further optimising is not worth a user's time.
OPTIMAL_EXCESS = 1e-3


def audit(
    rows: Rows,
    W: np.ndarray,
    b: np.ndarray,
    classes: np.ndarray,
    codes: np.ndarray,
    *,
    loss: str,
    C: float,
    reduction: str,
    fit_intercept: bool,
    sample_weight: Any,
    class_weight: Any,
    tol: float,
) -> Audit:
    """The record's `optimum` is the reference estimator, fitted on `codes`."""
    require_choice("loss", loss, ("logistic", "hinge", "squared_hinge"))
    require_c(C)
    if math.isinf(C):
        raise InputError("C is inf; an audit needs a finite C. Pass the one that the model was trained with.")
    if not fit_intercept and b.any():
        raise InputError("The model has an intercept, but fit_intercept is False. Pass fit_intercept=True.")
    present, _, weights = weighted_classes(classes[codes], sample_weight, class_weight, rows.n_rows)
    if len(present) < len(classes):
        absent = next(label for label in classes.tolist() if label not in present.tolist())
        raise InputError(f"Class {absent!r} has no row with any weight; expected the model's training rows.")
    scores = scores_of(rows, W, b)

    # With a score for each of two classes, the best two mirror each other. One-vs-rest is then the
    # one-score problem twice over, and softmax is half of that problem at twice the C.
    share = 1.0 if len(W) != 2 else 0.5 if loss == "logistic" else 2.0
    strength = C / share if loss == "logistic" else C
    reference = classifier_for(loss, strength, reduction=reduction, fit_intercept=fit_intercept, tol=tol)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the record says how far the proof reaches
        found = reference.fit(rows, codes, weights).certificate_
    primal, dual = share * found.primal, share * (found.dual or 0.0)

    total = weights @ _losses(scores, codes, loss) / (weights.sum() if reduction == "mean" else 1)
    objective = float(0.5 * np.sum(W**2) + C * total)
    excess, at_most = (max(objective / bound - 1, 0.0) if bound > 0 else math.inf for bound in (primal, dual))
    optimal = True if at_most <= OPTIMAL_EXCESS else False if excess > OPTIMAL_EXCESS else None
    accuracy = float(np.average(predicted_codes(scores) == codes, weights=weights))
    best_accuracy = reference.score(rows, codes, weights)
    return Audit(
        verdict=_verdict(optimal, objective, primal, excess, at_most, accuracy, best_accuracy),
        optimal=optimal,
        loss=loss,
        C=float(C),
        reduction=reduction,
        objective=objective,
        certificate=Certificate(found.status, primal, dual, found.gap),
        excess=excess,
        excess_at_most=at_most,
        accuracy=accuracy,
        optimum_accuracy=best_accuracy,
        optimum=reference,
    )


def _losses(scores: np.ndarray, codes: np.ndarray, loss: str) -> np.ndarray:
    planes = scores.shape[1]
    if loss == "logistic":
        return -log_probabilities(scores)[np.arange(len(codes)), codes]
    functional = np.where(codes[:, None] == (np.arange(planes) if planes > 1 else 1), scores, -scores)
    return (hinge_losses(functional) ** (2 if loss == "squared_hinge" else 1)).sum(axis=1)


def _verdict(
    optimal: bool | None,
    objective: float,
    best: float,
    excess: float,
    at_most: float,
    accuracy: float,
    best_accuracy: float,
) -> str:
    if optimal:
        return (
            f"The optimiser is not at fault: the objective, {objective:.6g}, is within {OPTIMAL_EXCESS:.1%} "
            f"of the optimum. Any limit on its accuracy, {accuracy:.1%} on these rows, comes from the "
            "representation or the penalty (C and the features' scales)."
        )
    if optimal is None:
        return (
            f"Undecided: the objective, {objective:.6g}, is between {excess:.2%} and {at_most:.2%} above the "
            "optimum. Lower tol, or bring the features to a common scale."
        )
    return (
        f"The optimiser stopped short of this problem's optimum: the objective is {objective:.6g}, "
        f"{excess:.1%} above the {best:.6g} that can be reached. On these rows the model's accuracy is "
        f"{accuracy:.1%}, and the optimum's is {best_accuracy:.1%}."
    )

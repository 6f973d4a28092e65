"""How well each fold's model does, all folds in one pass."""

from __future__ import annotations

from typing import Any

import numpy as np

from linlens.rows import Block
from linlens.rows.arrays import Array, like, namespace
from linlens.solve.design import scores_of
from linlens.solve.losses import Logistic, Softmax, own_class
from linlens.solve.problem import LossName


def fold_scores(
    block: Block, loss: LossName, thetas: list[Array], labels: Array, held_out: Array, train: Array
) -> tuple[np.ndarray]:
    """For each fold: held-out accuracy, held-out loss, training accuracy. Its weights each sum to 1."""
    scores, outputs = (
        scores_of(block, namespace(labels).concatenate(thetas)).reshape(len(labels), -1),
        len(thetas[0]),
    )
    columns = [
        scores[:, k] if outputs == 1 else scores[:, k * outputs : (k + 1) * outputs]
        for k in range(len(thetas))
    ]
    folds = [_one_fold(loss, part, labels, held_out[:, k], train[:, k]) for k, part in enumerate(columns)]
    return (np.array([[float(value) for value in fold] for fold in folds]),)


def _one_fold(loss: LossName, scores: Array, labels: Array, held_out: Array, train: Array) -> tuple[Any, ...]:
    if scores.ndim == 1:
        sign, scores = like(2 * labels - 1, held_out), like(scores, held_out)
        right, margins = (scores > 0) == (labels > 0), (sign * scores)[:, None]
    else:
        right, margins = scores.argmax(1) == labels, -scores
        margins[own_class(labels)] *= -1
    if loss != "logistic":
        shortfall = (1 - margins).clip(0, None)
        total = held_out @ like((shortfall if loss == "hinge" else shortfall**2).sum(1), held_out)
    elif scores.ndim == 1:
        total = Logistic().evaluate(scores, sign, held_out)[0]
    else:
        total = Softmax().evaluate(scores, labels, held_out)[0]
    return held_out @ like(right, held_out), total, train @ like(right, train)

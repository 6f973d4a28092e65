"""A linear SVM inside a network, and a fitted model as a layer.

    objective = 0.5 * ||w||^2 + C * (sum or mean of) max(0, 1 - y * s)

This is the objective of `LinearSVM`, so its certificate tells how far training has come.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor, nn

from linlens.errors import InputError
from linlens.fitting.head import head_of
from linlens.geometry.scores import HOPELESS_OFFSET, LARGE_OFFSET
from linlens.geometry.weights import raw_weights, unwrapped

_POWERS = {"hinge": 1, "squared_hinge": 2}


class LinearSVMHead(nn.Linear):
    """An `nn.Linear` with one score for two classes, and one for each class (one-vs-rest) otherwise.

    Like any linear layer it scores every vector along the last axis: pool `[batch, token, feature]` first.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int = 2,
        *,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if n_classes < 2:
            raise InputError(f"n_classes is {n_classes}; expected at least 2. Two classes share one score.")
        super().__init__(in_features, 1 if n_classes == 2 else n_classes, bias, device, dtype)

    def predict(self, x: Tensor) -> Tensor:
        """The number of each vector's class, from 0."""
        scores = self(x)
        return (scores[..., 0] > 0).long() if self.out_features == 1 else scores.argmax(-1)

    def signed_distance(self, x: Tensor) -> Tensor:
        """The scores over `||w||`; NaN where `w = 0`."""
        norms = torch.linalg.vector_norm(_at_least_single(self.weight), dim=1)
        return self(x) / norms.masked_fill(norms == 0, torch.nan)


def svm_objective(
    scores: Tensor,
    y: Any,
    weight: Tensor,
    *,
    C: float = 1.0,
    loss: str = "hinge",
    reduction: str = "sum",
    sample_weight: Any = None,
) -> Tensor:
    """The objective of `scores = head(x)`, where `weight` is `head.weight`. The bias is not penalised.

    `y` numbers the classes from 0; two classes may also be -1 and 1. Shapes are never broadcast. With
    mini-batches use `reduction="mean"`, whose C is that of `"sum"` times the number of training rows.
    """
    if loss not in _POWERS or reduction not in ("sum", "mean") or not 0 < C < math.inf:
        raise InputError(
            f"loss is {loss!r}, reduction is {reduction!r} and C is {C!r}; expected 'hinge' or "
            "'squared_hinge', 'sum' or 'mean', and a finite C above 0."
        )
    if not isinstance(weight, Tensor):
        raise InputError(f"weight is a {type(weight).__name__}; expected a tensor, such as head.weight.")
    planes = 1 if weight.ndim == 1 else len(weight)
    columns = _at_least_single(scores[:, None] if scores.ndim == 1 else scores)
    y = _labels(y, scores.device)
    if columns.shape != (len(y), planes) or len(y) == 0:
        raise InputError(
            f"There are scores of shape {tuple(scores.shape)} for {len(y):,} labels; expected "
            f"({len(y)}, {planes}), with at least one row. If there is a score for each token, pool first."
        )
    losses = (1 - _signs(y, planes) * columns).relu().pow(_POWERS[loss]).sum(1)
    shares = _row_weights(sample_weight, losses)
    total = (shares * losses).sum() / (shares.sum() if reduction == "mean" else 1)
    return 0.5 * _at_least_single(weight).square().sum() + C * total


def to_linear(estimator: Any, *, device: Any = None, dtype: Any = None) -> nn.Linear:
    """An `nn.Linear` whose output is the estimator's scores, `[rows, 1]` for two classes.

    A threshold is subtracted from the bias, so the output is positive where the second class is predicted.
    The standard scaling of a `LinearModel` or a pipeline is folded into the weights, which are then in the
    units of X, unlike `coef_`. If it pools, the layer takes the pooled vectors. `dtype` defaults to
    torch's, or to float64 where a feature has so large an offset that float32 would change the scores.
    """
    linear, preprocessing = unwrapped(estimator)
    head, advice = head_of(linear), "to_linear of its estimator_, or last step, gives the layer that follows."
    if head.scope is not None:
        raise InputError(
            "The model may refuse an input, and an nn.Linear would answer them all. Export it as ONNX, or "
            "probe without abstain."
        )
    W, b = raw_weights(head.coef, head.boundary_intercept, preprocessing, advice)
    cancellation = head.cancellation((preprocessing.scaling() if preprocessing else None) or (0, 1))
    if cancellation > HOPELESS_OFFSET:
        raise InputError(
            f"A feature's offset is about {cancellation:.0e} times its part in a score, so an nn.Linear "
            "would lose the score's digits even in float64. Subtract the offset from X, and fit again."
        )
    dtype = dtype or (torch.float64 if cancellation >= LARGE_OFFSET else torch.get_default_dtype())
    # On the meta device, initialising draws nothing from the caller's random stream.
    layer = nn.Linear(W.shape[1], len(W), device="meta")
    layer.weight, layer.bias = (
        nn.Parameter(torch.tensor(values, device=device, dtype=dtype)) for values in (W, b)
    )
    return layer


def _at_least_single(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _labels(y: Any, device: torch.device) -> Tensor:
    try:
        labels = torch.as_tensor(y, device=device)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"y is not numeric ({error}); expected classes numbered from 0.") from error
    if labels.ndim == 0 or labels.shape[1:] not in ((), (1,)):
        raise InputError(f"y has shape {tuple(labels.shape)}; expected one class number for each row.")
    return labels.reshape(-1)


def _signs(y: Tensor, planes: int) -> Tensor:
    """[rows, planes]: 1 on a row's own hyperplane and -1 on the others."""
    own = y[:, None] == (torch.arange(planes, device=y.device) if planes > 1 else 1)
    if planes > 1:
        known = own.any(1).all()
    else:
        known = (own[:, 0] | (y == 0)).all() | (own[:, 0] | (y.float() == -1)).all()
    if not known:
        expected = f"0 to {planes - 1}" if planes > 1 else "0 and 1, or -1 and 1"
        raise InputError(f"y holds {y.unique()[:8].tolist()}; expected {expected}. Number the classes.")
    return 2 * own.to(torch.int8) - 1


def _row_weights(sample_weight: Any, losses: Tensor) -> Tensor:
    if sample_weight is None:
        return torch.ones_like(losses)
    weights = torch.as_tensor(sample_weight, device=losses.device, dtype=losses.dtype)
    if weights.shape != losses.shape or not ((weights >= 0) & weights.isfinite()).all() or not weights.any():
        raise InputError(
            f"sample_weight has shape {tuple(weights.shape)}; expected {len(losses):,} finite weights, none "
            "negative and not all zero."
        )
    return weights

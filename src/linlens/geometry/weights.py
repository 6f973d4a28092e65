"""The weights of a linear model, whoever trained it, found by what it has and not by what it is."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from linlens.errors import InputError
from linlens.geometry.operands import real_array
from linlens.rows.arrays import is_tensor, to_numpy


@dataclass(frozen=True)
class Preprocessing:
    """The steps before the weights: each a `LinearModel`, a `Head` or the front of a pipeline."""

    steps: tuple[Any, ...]

    def __call__(self, X: Any) -> Any:
        for step in self.steps:
            X = step.view(X) if hasattr(step, "view") else step.transform(X)
        return X

    def names(self, columns: Any) -> Any:
        """The names of its outputs, or None if a step does not give any."""
        try:
            for step in self.steps:
                columns = step.get_feature_names_out(columns)
        except AttributeError:
            return None
        return columns

    def scaling(self) -> tuple[Any, Any] | None:
        """`center` and `spread`, if all that follows any pooling or encoder is `(x - center) / spread`."""
        center, spread = 0.0, 1.0
        for step in self._transformers():
            if type(step).__name__ == "StandardScaler":
                own = step.mean_ if step.with_mean else 0.0, step.scale_ if step.with_std else 1.0
            elif getattr(step, "scale", None) == "standard" and getattr(step, "degree", None) == 1:
                own = step.center, step.spread
            else:
                return None
            center, spread = center + spread * own[0], spread * own[1]
        return center, spread

    def units(self) -> list[Any]:
        """Equal for two models whose weights are in the same units, and empty for those of X."""
        if (scaling := self.scaling()) is not None:
            return [] if np.all(scaling[1] == 1) else scaling[1].tolist()
        # Rows of unit length, and monomials of the raw features, leave each feature its own unit.
        return [id(step) for step in self._transformers() if getattr(step, "spread", step) is not None]

    @property
    def takes_vectors(self) -> bool:
        """Whether each vector is known to be mapped on its own, so that X may have any leading axes."""
        first = self.steps[0]
        if hasattr(first, "view"):
            return first.pool is None and not hasattr(first, "encoder")
        return type(first[0]).__name__ in ("StandardScaler", "Normalizer", "PolynomialBasis", "RadialBasis")

    def _transformers(self) -> Iterator[Any]:
        for step in self.steps:
            if hasattr(step, "view"):
                found = step.feature_map_ if hasattr(step, "feature_map_") else step.feature_map
                yield from [found] if found.scale != "none" or found.degree > 1 else []
            else:
                own = (each for _, each in step.steps if each is not None and each != "passthrough")
                yield from (each for each in own if not hasattr(each, "_recipe"))  # which an `Encoder` has


def raw_weights(
    W: np.ndarray, b: np.ndarray, preprocessing: Preprocessing | None, advice: str
) -> tuple[np.ndarray, np.ndarray]:
    """`W` and `b` with a standard scaling folded in. They act on pooled or encoded vectors as they come."""
    if preprocessing is None:
        return W, b
    if (scaling := preprocessing.scaling()) is None:
        raise InputError(
            "This model is not linear in its input, or not known to be: it does more to X than standard "
            f"scaling, so its weights have no raw units. {advice}"
        )
    W = W / scaling[1]
    return W, b - (W * scaling[0]).sum(1)


def weights_of(model: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """`W` [k, d] and `b` [k] in float64, and the classes where the model knows them.

    `model` has `coef_` (ours, scikit-learn's), `weight` (an `nn.Linear`) or `w` and `b` (a `Hyperplane`),
    or is a pair `(w, b)`. One that transforms its input first is refused, since its weights do not act on
    X: see `unwrapped`.
    """
    model, preprocessing = unwrapped(model)
    if preprocessing is not None:
        raise InputError(
            "This model transforms its input before its weights act; expected a plain linear model. Pass "
            "its last step with the transformed features, or use linlens.Hyperplane.from_model."
        )
    if isinstance(model, tuple) and len(model) == 2:
        return *checked_weights(*model), None
    if hasattr(model, "feature_map"):  # a Head
        return *checked_weights(model.coef, model.intercept), model.classes
    if hasattr(model, "w") and hasattr(model, "b"):
        return *checked_weights(model.w, model.b), getattr(model, "classes", None)
    if is_tensor(getattr(model, "weight", None)) and model.weight.ndim == 2 and hasattr(model, "bias"):
        return *checked_weights(model.weight, 0.0 if model.bias is None else model.bias), None
    if not hasattr(model, "coef_"):
        advice = "Fit it first; a kernel or a tree has no weights." if hasattr(model, "fit") else ""
        raise InputError(
            f"The {type(model).__name__} has no weights to read; expected a fitted linear model with "
            f"coef_, an nn.Linear or a pair (w, b). {advice}".rstrip()
        )
    classes = getattr(model, "classes_", None)
    if classes is not None and len(classes) > 2 and hasattr(model, "decision_function_shape"):
        raise InputError(
            f"This {type(model).__name__} has a hyperplane for each pair of its {len(classes)} classes; "
            "expected one for each class. Use LinearSVM, or pass one pair's w and b."
        )
    W, b = checked_weights(model.coef_, getattr(model, "intercept_", 0.0))
    if getattr(getattr(model, "_label_binarizer", None), "y_type_", None) == "multilabel-indicator":
        classes = [[0, 1]] * len(W)  # a RidgeClassifier lists its targets as if they were classes
    return W, b, None if classes is None else np.asarray(classes)


def target_names_of(linear: Any) -> tuple[str, ...]:
    """Empty unless each row of the weights has a target of its own. Those without names are numbered."""
    W, _, classes = weights_of(linear)
    if len(W) == 1 or not (is_regressor(linear) if classes is None else classes.ndim == 2):
        return ()
    names = getattr(linear, "target_names_", getattr(linear, "target_names", None))
    return tuple(map(str, range(len(W)) if names is None else names))


def is_regressor(linear: Any) -> bool:
    """An `nn.Linear` or a bare pair `(w, b)` is taken for a classifier."""
    if hasattr(linear, "feature_map"):
        return linear.classes is None
    return hasattr(linear, "fit") and not hasattr(linear, "classes_")


def unwrapped(model: Any) -> tuple[Any, Preprocessing | None]:
    """The linear part of a `LinearModel`, a pipeline or a search, and what turns X into its input."""
    steps: list[Any] = []
    while True:
        if hasattr(model, "best_estimator_"):
            model = model.best_estimator_
        elif hasattr(model, "feature_map_"):
            if not model.feature_map_.is_identity:
                steps.append(copy.copy(model))  # so that fitting it again changes nothing here
            model = model.estimator_
        elif getattr(model, "feature_map", None) is not None:
            steps += [] if model.feature_map.is_identity else [model]
            model = replace(model, feature_map=None, feature_names=None)
        elif isinstance(getattr(model, "_preprocessing", None), Preprocessing):  # a Hyperplane of such a one
            steps.extend(model._preprocessing.steps)
            model = copy.copy(model)
            model._preprocessing = None
        elif hasattr(model, "steps") and hasattr(model, "named_steps"):
            if len(model.steps) > 1:
                steps.append(model[:-1])
            model = model[-1]
        else:
            return model, Preprocessing(tuple(steps)) if steps else None


def checked_weights(w: Any, b: Any) -> tuple[np.ndarray, np.ndarray]:
    """Float64 copies, of shapes [k, d] and [k]."""
    W = np.atleast_2d(float64_copy(w.toarray() if sparse.issparse(w) else w, "w"))
    bias = float64_copy(b, "b").reshape(-1)
    if W.ndim != 2 or W.size == 0 or len(bias) not in (1, len(W)):
        raise InputError(
            f"w has shape {W.shape} and b has {len(bias)} values; expected w of shape [features] or "
            "[classes, features], and one b for each of its rows."
        )
    return W, np.broadcast_to(bias, len(W)).copy()


def float64_copy(values: Any, name: str) -> np.ndarray:
    array = to_numpy(real_array(values, name)).astype(np.float64)
    if not np.isfinite(array).all():
        raise InputError(f"{name} contains NaN or infinity; expected finite numbers. Did training diverge?")
    return array

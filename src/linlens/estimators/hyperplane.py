"""`w . x + b = 0`, whoever trained it, and the quantities that it defines."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from linlens.data.columns import require_same_columns, require_same_index
from linlens.data.target import Target, model_target
from linlens.errors import InputError
from linlens.fitting.audit import audit
from linlens.fitting.head import Head, head_of
from linlens.fitting.options import FitOptions, require_choice
from linlens.geometry.influence import influence
from linlens.geometry.operands import real_array
from linlens.geometry.scores import scores_of
from linlens.geometry.vectors import alignment, lengths
from linlens.geometry.weights import (
    Preprocessing,
    checked_weights,
    float64_copy,
    raw_weights,
    target_names_of,
    unwrapped,
    weights_of,
)
from linlens.records.audit import Audit
from linlens.records.comparison import Alignment
from linlens.records.influence import Influence
from linlens.records.margins import Margins
from linlens.records.text import first_few
from linlens.rows import Rows, as_rows, column_names


class Hyperplane:
    """A linear decision: one hyperplane for two classes, or one for each class.

    `w` has shape [features] or [classes, features]. `classes` names them in order; for one hyperplane the
    second is the positive side. Results are float64 NumPy values, with one entry for each hyperplane
    where there are several. A model of many targets has one for each, and `for_target` picks it.

    `scores`, `signed_distance` and `predict` take vectors along the last axis, and keep the leading axes.
    """

    _targets: tuple[str, ...] = ()
    _threshold: float | None = None
    _positive: int | None = None
    _regressor = _abstains = False

    def __init__(self, w: Any, b: Any = 0.0, *, classes: Any = None) -> None:
        self._W, self._b = checked_weights(w, b)
        self._W.flags.writeable = self._b.flags.writeable = False
        self._classes = _checked_classes(classes, len(self._W))
        self._preprocessing: Preprocessing | None = None
        self._columns: list[str] | None = None
        self._support: np.ndarray | None = None
        self._one_vs_rest = False

    @classmethod
    def from_model(cls, model: Any, *, classes: Any = None) -> Hyperplane:
        """From a fitted linlens or scikit-learn linear model, or an `nn.Linear`. The weights are copied.

        For a `LinearModel` or a pipeline, methods take the raw X, and the hyperplane lives in the space
        of the transformed features: see `in_raw_units`.
        """
        if isinstance(model, Hyperplane):
            plane = copy.copy(model)
            if classes is not None:
                plane._classes = (_checked_pairs if model._targets else _checked_classes)(
                    classes, len(model._W)
                )
            return plane
        linear, preprocessing = unwrapped(model)
        head = head_of(linear)
        W, b, own_classes = weights_of(linear)
        classes = own_classes if classes is None else classes
        if targets := target_names_of(linear):
            plane = cls(W, b)
            plane._classes, plane._targets = _checked_pairs(classes, len(W)), targets
        else:
            plane = cls(W, b, classes=classes)
        plane._preprocessing, plane._regressor = preprocessing, head.classes is None
        plane._threshold, plane._positive = head.threshold, head.positive
        plane._abstains = head.scope is not None
        columns = getattr(model, "feature_names_in_", None)
        plane._columns = None if columns is None else list(columns)
        if len(W) == 1 and hasattr(linear, "dual_coef_") and hasattr(linear, "support_"):
            plane._support = np.array(linear.support_)
        plane._one_vs_rest = str(getattr(linear, "loss", "")).endswith("hinge")
        return plane

    @property
    def w(self) -> np.ndarray:
        return self._squeezed(self._W)

    @property
    def b(self) -> Any:
        return self._squeezed(self._b)

    @property
    def classes(self) -> np.ndarray | None:
        return self._classes

    @property
    def norm(self) -> Any:
        """`||w||`."""
        return self._squeezed(lengths(self._W))

    @property
    def margin(self) -> Any:
        """`1/||w||`: the distance from the boundary to where the score is 1."""
        with np.errstate(divide="ignore"):
            return 1 / self.norm

    @property
    def corridor(self) -> Any:
        """`2/||w||`: the width between the scores -1 and 1."""
        return 2 * self.margin

    @property
    def support(self) -> np.ndarray | None:
        """The training rows that are support vectors, or None for a model without multipliers."""
        return self._support

    def scores(self, X: Any) -> np.ndarray:
        """`w . x + b`, which grows with the scale of `w`."""
        return self._squeezed(self._vector_scores(X).T).T

    def predict(self, X: Any) -> np.ndarray:
        """Each vector's class, or its number if the classes have no names. A score of 0 is the first of two.

        For a model with a threshold of its own, and for a regressor, these are that model's predictions.
        """
        if self._abstains:
            raise InputError(
                "The model may refuse a row, and a hyperplane cannot. Use the model's own predict."
            )
        scores = self._vector_scores(X)
        decisions = self._head.decide(scores.reshape(-1, len(self._W)))
        return decisions.reshape(scores.shape[:-1] + decisions.shape[1:])[()]

    def in_raw_units(self) -> Hyperplane:
        """The same scores from `w` and `b` in the units of X: a standard scaling is folded into them.

        If the model pools or encodes its input, the result takes the vectors that this gives.
        """
        plane = copy.copy(self)
        advice = "Use w as it is, with the transformed features."
        plane._W, plane._b = raw_weights(self._W, self._b, self._preprocessing, advice)
        plane._W.flags.writeable = plane._b.flags.writeable = False
        plane._preprocessing = None
        return plane

    def signed_distance(self, X: Any) -> np.ndarray:
        """`(w . x + b - threshold) / ||w||`, in the units of X. Where `w = 0` it is NaN, with a warning."""
        distances = self._head.distances(self._vector_scores(X))
        if not self._W.any(axis=1).all():
            message = "The signed distance is undefined (NaN): w = 0, so there is no boundary."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return self._squeezed(distances.T).T

    def margins(self, X: Any, y: Any) -> Margins:
        """The shares of rows on the wrong side, inside the margin and beyond it, and the rows to look at."""
        require_same_index(X, y=y)
        scores = self._scores(X)
        target = self._target(y, len(scores))
        support_vectors = None if self._support is None else len(self._support)
        head = replace(self._head, classes=target.classes)
        return head.margins(
            scores, target.values, one_vs_rest=self._one_vs_rest, support_vectors=support_vectors
        )

    def influence(self, X: Any, *, feature_names: Sequence[str] | None = None, top: int = 20) -> Influence:
        """Each feature's weight, beside the measures of influence that do not depend on its units."""
        rows = self._rows(X)
        names = self._feature_names(X) if feature_names is None else list(feature_names)
        if names is not None and len(names) != self._W.shape[1]:
            raise InputError(f"There are {len(names):,} feature names; expected {self._W.shape[1]:,}.")
        if not isinstance(top, int | np.integer) or top < 0:
            raise InputError(f"top is {top!r}; expected how many features to list.")
        return influence(rows, self._W, self._targets or self._classes, names=names, top=top)

    def audit(
        self,
        X: Any,
        y: Any,
        *,
        loss: str,
        C: float,
        reduction: str = "sum",
        fit_intercept: bool = True,
        sample_weight: Any = None,
        class_weight: Any = None,
        tol: float = 1e-6,
        l1_ratio: float = 0.0,
    ) -> Audit:
        """How far this model's objective is from the certified optimum of the problem that it was given.

        `loss` is "logistic", "hinge" or "squared_hinge"; the other arguments are the estimators'.
        """
        require_choice("loss", loss, ("logistic", "hinge", "squared_hinge"))
        require_same_index(X, y=y, sample_weight=sample_weight)
        options = FitOptions(loss, C, reduction, fit_intercept, class_weight, tol, l1_ratio=l1_ratio)
        rows = self._rows(X)
        found = audit(rows, self._W, self._b, self._target(y, rows.n_rows), sample_weight, options)
        optimum = Hyperplane(found.optimum.coef, found.optimum.intercept, classes=found.optimum.classes)
        optimum._support, optimum._one_vs_rest = found.optimum.details.get("support_"), loss != "logistic"
        return replace(found, optimum=self._same_space(optimum))

    def canonical(self, X: Any, y: Any = None) -> Hyperplane:
        """The same boundary, scaled so that the nearest row has `y * s = 1`.

        Its `margin` is then the distance to that row. With `y`, every row must be on its own side.
        """
        self._require_one("The canonical form")
        scores = self._head.from_boundary(self._scores(X)[:, 0])
        if y is None:
            functional = np.abs(scores)
        else:
            functional = np.where(self._target(y, len(scores)).values == 1, scores, -scores)
        row = int(functional.argmin())
        if functional[row] <= 0:
            place = "on the boundary" if functional[row] == 0 else "on the wrong side"
            raise InputError(
                f"Row {row} is {place}; the canonical form needs every row strictly on its own side. "
                "margins(X, y) describes a hyperplane that does not separate the rows."
            )
        least, b = functional[row], self._head.boundary_intercept
        return self._same_space(Hyperplane(self._W / least, b / least, classes=self._classes))

    def angle_to(self, direction: Any, *, space: str | None = None) -> Alignment:
        """The angle between `w` and a vector, or another model's `w`, beside what chance would give.

        A model that scales its input has weights in two spaces. `space="raw"` compares them in the units of
        X, and `"mapped"` as they were fitted. It may be left out only where both have the same units.
        """
        self._require_one("An angle")
        if space is not None:
            require_choice("space", space, ("raw", "mapped"))
        if isinstance(direction, list | tuple) or hasattr(direction, "__array__"):
            theirs = Hyperplane(float64_copy(direction, "direction"))
        else:
            theirs = Hyperplane.from_model(direction)
        if space == "raw":
            return self.in_raw_units().angle_to(theirs.in_raw_units())
        other = theirs._W
        if other.shape != self._W.shape:
            raise InputError(
                f"The direction has shape {other.shape}; expected one vector of {self._W.shape[1]:,} "
                "coordinates."
            )
        if not (self._W.any() and other.any()):
            which = "The direction" if self._W.any() else "w"
            raise InputError(f"{which} is the zero vector, so the angle is undefined.")
        if space is None and self._units() != theirs._units():
            raise InputError(
                "The two may be in different units: a model that scales its input has its w in the scaled "
                "features', while to_linear, a probe's direction and any difference of rows are in those of "
                "X. Pass space='raw' to compare in the units of X, or space='mapped' for w as it stands."
            )
        return alignment(self._W[0], other[0])

    def between(self, negative: Any, positive: Any) -> Hyperplane:
        """The boundary between two of the classes, `w = w_positive - w_negative`."""
        self._require_one_target("A boundary between classes")
        known = np.arange(max(len(self._W), 2)) if self._classes is None else self._classes
        low, high = model_target([negative, positive], 2, known, len(self._W)).values
        if low == high:
            raise InputError(f"Both classes are {positive!r}; expected two different ones.")
        mix = np.eye(len(known))[high] - np.eye(len(known))[low]
        mix = mix[-len(self._W) :]  # one hyperplane is the second class's score against a first of zero
        return self._same_space(
            Hyperplane(mix @ self._W, mix @ self._head.boundary_intercept, classes=known[[low, high]])
        )

    def for_target(self, target: str | int) -> Hyperplane:
        """The hyperplane of one of many targets, by its name or its column."""
        places = {name: place for place, own in enumerate(self._targets) for name in (own, place)}
        if target not in places:
            known = (
                f"one of {first_few(self._targets, 8, repr)}, or its column" if places else "a model of many"
            )
            raise InputError(f"There is no target {target!r}; expected {known}.")
        place = places[target]
        classes = None if self._classes is None else self._classes[place]
        plane = Hyperplane(self._W[place], self._b[place], classes=classes)
        plane._regressor = self._regressor
        return self._same_space(plane)

    def __repr__(self) -> str:
        if len(self._W) > 1:
            kind = "targets" if self._targets else "classes"
            return f"Hyperplane({len(self._W)} {kind}, {self._W.shape[1]:,} features)"
        return (
            f"Hyperplane({self._W.shape[1]:,} features, ||w||={self.norm:.6g}, b={self.b:.6g}, "
            f"margin={self.margin:.6g}, corridor={self.corridor:.6g})"
        )

    @property
    def _head(self) -> Head:
        numbered = np.arange(max(len(self._W), 2))
        classes = None if self._regressor else numbered if self._classes is None else self._classes
        return Head(self._W, self._b, classes, threshold=self._threshold, positive=self._positive)

    def _same_space(self, plane: Hyperplane) -> Hyperplane:
        """Make a new hyperplane take the same raw X as this one."""
        plane._preprocessing, plane._columns = self._preprocessing, self._columns
        return plane

    def _rows(self, X: Any) -> Rows:
        require_same_columns(X, self._columns)
        return as_rows(X if self._preprocessing is None else self._preprocessing(X))

    def _target(self, y: Any, n_rows: int) -> Target:
        self._require_one_target("A comparison with labels")
        return model_target(y, n_rows, self._classes, len(self._W))

    def _scores(self, X: Any) -> np.ndarray:
        return scores_of(self._rows(X), self._W, self._b)

    def _vector_scores(self, X: Any) -> np.ndarray:
        """Of shape [..., planes]."""
        if not (self._preprocessing is None or self._preprocessing.takes_vectors):
            return self._scores(X)
        X = real_array(X, "X") if isinstance(X, list | tuple) else X
        if len(shape := tuple(getattr(X, "shape", ()))) in (0, 2) or 0 in shape:
            return self._scores(X)
        vectors = (X if hasattr(X, "reshape") else np.asarray(X)).reshape(-1, shape[-1])
        return self._scores(vectors).reshape(*shape[:-1], len(self._W))

    def _units(self) -> list[Any]:
        return [] if self._preprocessing is None else self._preprocessing.units()

    def _feature_names(self, X: Any) -> Any:
        columns = self._columns or column_names(X)
        return columns if self._preprocessing is None else self._preprocessing.names(columns)

    def _squeezed(self, per_plane: np.ndarray) -> Any:
        return per_plane[0] if len(self._W) == 1 else per_plane

    def _require_one_target(self, purpose: str) -> None:
        if self._targets:
            raise InputError(
                f"{purpose} belongs to one target, and this model has {len(self._targets):,}. Choose one "
                f"with Hyperplane.from_model(model).for_target({self._targets[0]!r})."
            )

    def _require_one(self, purpose: str) -> None:
        self._require_one_target(purpose)
        if len(self._W) > 1:
            raise InputError(
                f"{purpose} belongs to one hyperplane, and this model has {len(self._W)}. Choose the "
                "boundary of two classes with between(a, b)."
            )


def _checked_pairs(classes: Any, n_targets: int) -> np.ndarray | None:
    if classes is not None and np.shape(classes) != (n_targets, 2):
        raise InputError(
            f"classes has shape {np.shape(classes)}; expected two for each of {n_targets:,} targets."
        )
    return None if classes is None else np.array(classes)


def _checked_classes(classes: Any, n_planes: int) -> np.ndarray | None:
    if classes is None:
        return None
    classes = np.array(classes)
    if classes.shape != (max(n_planes, 2),) or len(set(classes.tolist())) < len(classes):
        raise InputError(
            f"classes has shape {classes.shape}; expected {max(n_planes, 2)} different labels for "
            f"{n_planes} hyperplane(s)."
        )
    return classes

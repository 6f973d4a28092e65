"""A linear estimator together with the pooling, scaling and expansion of its input."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from linlens.data.columns import input_names, remember_columns, require_same_columns, require_same_index
from linlens.data.expansion import warn_of_raw_powers
from linlens.data.feature_map import FeatureMap, pooled_rows
from linlens.data.row_weights import row_weights
from linlens.errors import InputError
from linlens.estimators.frames import as_trained
from linlens.fitting.fitted_model import FittedModel
from linlens.records.margins import Margins
from linlens.rows import Rows, column_names

# Fitted attributes that are the estimator's, to read and to set.
_FORWARDED = (
    *("coef_", "intercept_", "classes_", "threshold_", "positive_", "abstain_", "target_names_"),
    *("C_", "certificate_", "certificates_", "dual_coef_", "n_iter_", "support_"),
)
_MIXED_BY_SHAP = (
    "shap multiplies coef_ by the X that it is given, but this model's coef_ is for its scaled features, so "
    "raw X would give wrong values. Use plane = linlens.Hyperplane.from_model(model).in_raw_units() and "
    "shap.LinearExplainer((plane.w, plane.b), X), or explain model.decision_function."
)


def _asking_package() -> str:
    """The nearest caller outside linlens. shap reads any `coef_` as acting on X, and offers no hook."""
    frames = traceback.walk_stack(inspect.currentframe())
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames)
    return next((package for package in packages if package != "linlens"), "")


def _estimator_has(method: str) -> Any:
    return available_if(lambda self: hasattr(getattr(self, "estimator_", self.estimator), method))


class LinearModel(MetaEstimatorMixin, BaseEstimator):
    """Pool, scale and expand X, then fit a linlens estimator. The scaled or expanded X is never stored whole.

    `pool` reduces `[batch, token, feature]` input, as `linlens.pool` does; every method then takes `mask`.
    `scale` is "none", "standard" (learned from the training rows) or "unit" (rows of length 1). `degree`
    adds the monomials of the scaled features, as `PolynomialBasis` does.

    `coef_`, `intercept_`, `certificate_`, distances and margins belong to the mapped features, which
    `get_feature_names_out` names. `estimator_` is the fitted estimator. For weights in the units of X, use
    `Hyperplane.from_model(model).in_raw_units()`.
    """

    def __init__(
        self, estimator: Any, *, scale: str = "none", degree: int = 1, pool: str | int | None = None
    ) -> None:
        self.estimator = estimator
        self.scale = scale
        self.degree = degree
        self.pool = pool

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, mask: Any = None, **fit_params: Any) -> Self:
        """`fit_params`, such as `groups`, go to the estimator."""
        if not any(base.__module__.startswith("linlens.") for base in type(self.estimator).__mro__):
            raise InputError(
                f"The estimator is a {type(self.estimator).__name__}; expected one of linlens's, which can "
                "read a lazy view. For any other, use a Pipeline with PolynomialBasis."
            )
        require_same_index(X, y=y, sample_weight=sample_weight, groups=fit_params.get("groups"))
        rows = pooled_rows(X, self.pool, mask, device=getattr(self.estimator, "device", None))
        settings: dict[str, Any] = {"scale": self.scale, "degree": self.degree, "pool": self.pool}
        feature_map = FeatureMap.fit(rows, **settings, weights=row_weights(sample_weight, rows.n_rows))
        warn_of_raw_powers(rows, feature_map.scale, self.degree, column_names(X))
        estimator = self._estimator_to_fit()
        estimator.fit(feature_map.training_view(rows), y, sample_weight=sample_weight, **fit_params)
        return self._adopt(estimator, feature_map, column_names(X))

    def view(self, X: Any, mask: Any = None) -> Rows:
        """X as the weights see it: a lazy matrix that linlens's estimators and functions accept."""
        check_is_fitted(self)
        X = as_trained(self, X)
        require_same_columns(X, getattr(self, "feature_names_in_", None))
        return self.feature_map_.view(X, mask, device=getattr(self.estimator_, "device", None))

    def predict(self, X: Any, *, mask: Any = None) -> np.ndarray:
        rows = self.view(X, mask)
        return self.estimator_.predict(rows)

    @_estimator_has("abstains")
    def abstains(self, X: Any, *, mask: Any = None) -> np.ndarray:
        rows = self.view(X, mask)
        return self.estimator_.abstains(rows)

    @_estimator_has("decision_function")
    def decision_function(self, X: Any, *, mask: Any = None) -> np.ndarray:
        rows = self.view(X, mask)
        return self.estimator_.decision_function(rows)

    @_estimator_has("predict_proba")
    def predict_proba(self, X: Any, *, mask: Any = None) -> np.ndarray:
        rows = self.view(X, mask)
        return self.estimator_.predict_proba(rows)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, mask: Any = None) -> float:
        """Accuracy, or R^2 for a regressor."""
        require_same_index(X, y=y, sample_weight=sample_weight)
        rows = self.view(X, mask)
        return self.estimator_.score(rows, y, sample_weight)

    @_estimator_has("signed_distance")
    def signed_distance(self, X: Any, *, mask: Any = None) -> np.ndarray:
        rows = self.view(X, mask)
        return self.estimator_.signed_distance(rows)

    @_estimator_has("margins")
    def margins(self, X: Any, y: Any, *, mask: Any = None) -> Margins:
        require_same_index(X, y=y)
        rows = self.view(X, mask)
        return self.estimator_.margins(rows, y)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the features that `coef_` weighs."""
        check_is_fitted(self)
        return np.array(self.feature_map_.names(input_names(self, input_features)), dtype=object)

    def __getattr__(self, name: str) -> Any:
        if name in _FORWARDED and "estimator_" in vars(self):
            if name == "coef_" and self.feature_map_.scale != "none" and _asking_package() == "shap":
                raise InputError(_MIXED_BY_SHAP)
            return getattr(self.estimator_, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FORWARDED and "estimator_" in vars(self):
            setattr(self.estimator_, name, value)
        else:
            super().__setattr__(name, value)

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.estimator_type, tags.target_tags = inner.estimator_type, inner.target_tags
        tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
        tags.input_tags.sparse = True
        return tags

    def _head(self) -> FittedModel:
        """The estimator's, which takes the mapped features, with the map before it."""
        return replace(self.estimator_._head(), feature_map=self.feature_map_)

    def _estimator_to_fit(self) -> Any:
        earlier: Any = getattr(self, "estimator_", None)
        if getattr(self.estimator, "warm_start", False) and type(earlier) is type(self.estimator):
            return earlier.set_params(**self.estimator.get_params())
        return clone(self.estimator)

    def _adopt(self, estimator: Any, feature_map: FeatureMap, names: Sequence[str] | None) -> Self:
        self.estimator_, self.feature_map_ = estimator, feature_map
        self.n_features_in_ = feature_map.n_features
        remember_columns(self, names)
        return self

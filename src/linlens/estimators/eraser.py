"""`Eraser`: take a concept out of features, so that no linear model can read it."""

from __future__ import annotations

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from linlens.data.columns import input_names, remember_columns, require_same_columns, require_same_index
from linlens.data.concept import concept_of
from linlens.data.erasure import Erasure, erasure_fit
from linlens.data.target import Target
from linlens.errors import InputError
from linlens.geometry.scores import require_finite_result, require_width
from linlens.records.erasure import Guarantee
from linlens.records.text import size_in_words
from linlens.rows import Rows, as_rows, column_names
from linlens.rows.memory import memory_limit
from linlens.rows.views.affine import moments, standardized
from linlens.rows.views.rescaled import whole_matrix
from linlens.solve import prepare, solve, state_problem

# A correlation above this is more than rounding, and so is a gain; the refit is certified well within it.
_NOTHING_LEFT = 1e-6
_REFIT_TOL = _NOTHING_LEFT / 100


@dataclass(eq=False, repr=False)
class Eraser(TransformerMixin, BaseEstimator):
    """`transform(x) = x - (x - mean_) @ filters_.T @ patterns_`, which is uncorrelated with y.

    On the fitting rows the classes then share one mean, and no linear model beats a constant. That covers
    those rows only: `linlens.leakage` measures what fresh ones keep. Never cross-validate a probe on the
    eraser's own rows, where it scores below chance. A non-linear model may still read the concept.

    Parameters
    ----------
    method : "leace" makes the smallest such edit, and needs a [d, d] covariance while it fits.
        "mean_projection" projects the differences of the class means out orthogonally.
    shrinkage : Shrink LEACE's covariance towards the identity: by an estimated share, by none, or by this
        one. It steadies the edit where rows are few, and the guarantee holds either way.
    as_classes : Whether y holds classes or numbers. By default fractions, and many whole numbers that seldom
        repeat, are numbers.

    Attributes
    ----------
    mean_, patterns_, filters_ : [d], [rank_, d] and [rank_, d].
    shrinkage_ : The share that was used.
    residual_ : The largest correlation that the fitting rows keep with y, which is rounding.
    """

    method: str = "leace"
    _: KW_ONLY
    shrinkage: bool | float = True
    as_classes: bool | None = None

    def fit(self, X: Any, y: Any) -> Self:
        """One pass over X, in any storage. y holds classes or numbers; a matrix or a frame holds several."""
        require_same_index(X, y=y)
        rows = as_rows(X)
        fit = erasure_fit(rows, concept_of(y, rows.n_rows, self.as_classes), self.method, self.shrinkage)
        erasure = fit.erasure
        self.mean_, self.patterns_, self.filters_ = erasure.mean, erasure.patterns, erasure.filters
        self.shrinkage_, self.residual_, self.n_features_in_ = fit.shrinkage, fit.residual, rows.n_features
        remember_columns(self, column_names(X))
        if not self.residual_ <= _NOTHING_LEFT:
            warnings.warn(
                f"Rounding left a correlation of {self.residual_:.2g} with y; expected none. Bring the "
                "features to a common scale, and drop those that nearly repeat others.",
                RuntimeWarning,
                stacklevel=2,
            )
        return self

    @property
    def rank_(self) -> int:
        return self.erasure_.rank

    @property
    def erasure_(self) -> Erasure:
        check_is_fitted(self)
        return Erasure(self.mean_, self.patterns_, self.filters_)

    def transform(self, X: Any) -> np.ndarray:
        """A dense float64 array."""
        rows = self._rows(X)
        if (size := 16 * rows.n_rows * rows.n_features) > memory_limit():
            raise InputError(
                f"Erasing X needs {size_in_words(size)}, more than the memory holds. Use view(X), which "
                "linlens's estimators and probe take in its place."
            )
        with np.errstate(all="ignore"):
            erased = whole_matrix(self.erasure_.view(rows))
        require_finite_result(rows, erased)
        return erased

    def view(self, X: Any) -> Rows:
        """The erased rows, computed block by block whenever linlens reads them. Nothing is copied."""
        return self.erasure_.view(self._rows(X))

    def prove(self, X: Any, y: Any) -> Guarantee:
        """Refit on the erased rows, and bound from below the loss of every linear model. See `Guarantee`."""
        require_same_index(X, y=y)
        rows = self.view(X)
        columns = moments(rows)
        # A feature that is left constant has a deviation of rounding's size, which must not be blown up.
        scale = np.maximum(columns.deviation, _NOTHING_LEFT * np.abs(columns.mean))
        design = prepare(standardized(rows, columns.mean, np.where(scale > 0, scale, 1)))
        gains, certificates = [], []
        for target in concept_of(y, rows.n_rows, self.as_classes):
            if np.ptp(target.values):
                loss = "squared" if target.kind == "numeric" else "logistic"
                problem = state_problem(design, target, loss, 1.0, np.ones(rows.n_rows))
                certificates.append(solve(problem, tol=_REFIT_TOL).certificate)
                gains.append(1 - (certificates[-1].dual or 0) / _constant_loss(target))
        return Guarantee(max(gains) <= _NOTHING_LEFT, max(gains), rows.n_rows, tuple(certificates))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array(input_names(self, input_features), dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    def _rows(self, X: Any) -> Rows:
        check_is_fitted(self)
        require_same_columns(X, getattr(self, "feature_names_in_", None))
        rows = as_rows(X)
        require_width(rows, self.n_features_in_, type(self).__name__)
        return rows


def _constant_loss(target: Target) -> float:
    if target.kind == "numeric":
        return float(len(target) * target.values.var())
    return float(len(target) * special.entr(np.bincount(target.values) / len(target)).sum())

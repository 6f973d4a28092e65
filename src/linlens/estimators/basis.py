"""Explicit feature maps as scikit-learn transformers.

Their output is float64 whatever comes in: in float32 the cube of a year keeps none of the digits that
tell it from a parabola, and integers would overflow.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from linlens.data.columns import input_names
from linlens.data.expansion import checked_degree, require_room
from linlens.errors import InputError
from linlens.rows import Rows, as_rows, column_names, require_finite
from linlens.rows.views.monomials import Monomials
from linlens.rows.views.rescaled import whole_matrix

# About what a short Python string and its pointer take.
_BYTES_PER_NAME = 80
_SMALLER = "Lower the degree, or use fewer features."


class _Basis(TransformerMixin, BaseEstimator):
    """Validation. Subclasses give the width, the names and the expansion of a dense or CSR matrix."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Note the input's width and names, and set `n_output_features_`. Nothing is expanded."""
        self._rows(X, reset=True)
        self.n_output_features_ = self._width()
        return self

    def transform(self, X: Any) -> Any:
        """A float64 array, or CSR for sparse input."""
        check_is_fitted(self)
        rows = self._rows(X, reset=False)
        with np.errstate(over="ignore", invalid="ignore"):
            out = self._expand(whole_matrix(rows))
        values = out.data if rows.is_sparse else out
        if values.size and not np.isfinite([values.min(), values.max()]).all():
            raise InputError("The expansion of X overflows float64. Standardise the features first.")
        return sparse.csr_matrix(out) if isinstance(X, sparse.spmatrix) else out

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array(self._names(input_names(self, input_features)), dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _rows(self, X: Any, *, reset: bool) -> Rows:
        rows = as_rows(X)
        try:
            validate_data(self, X if hasattr(X, "columns") else rows, reset=reset, skip_check_array=True)
        except ValueError as error:
            raise InputError(str(error)) from error
        require_finite(rows, columns=column_names(X))
        return rows

    def _width(self) -> int:
        raise NotImplementedError

    def _names(self, inputs: list[str]) -> list[str]:
        raise NotImplementedError

    def _expand(self, X: Any) -> Any:
        raise NotImplementedError


@dataclass(eq=False, repr=False)
class PolynomialBasis(_Basis):
    """All monomials up to `degree`: `(a, b) -> (a, b, a^2, a*b, b^2)`, in scikit-learn's order.

    `interaction_only` leaves out the powers, and `include_bias` puts a column of ones first. An output
    that cannot fit in memory is refused; `LinearModel(estimator, degree=...)` fits without storing it.
    """

    degree: int = 2
    _: KW_ONLY
    interaction_only: bool = False
    include_bias: bool = False

    def _monomials(self) -> Monomials:
        for name in ("interaction_only", "include_bias"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise InputError(f"{name} is {getattr(self, name)!r}; expected True or False.")
        return Monomials(self.n_features_in_, checked_degree(self.degree), bool(self.interaction_only))

    def _width(self) -> int:
        return self._monomials().width + int(self.include_bias)

    def _names(self, inputs: list[str]) -> list[str]:
        self._require_room(_BYTES_PER_NAME * self._width(), "Their names", _SMALLER)
        return ["1"] * int(self.include_bias) + list(self._monomials().names(inputs))

    def _expand(self, X: Any) -> Any:
        monomials, n, width = self._monomials(), X.shape[0], self._width()
        lazily = f"{_SMALLER} LinearModel(estimator, degree={self.degree}) fits without storing the columns."
        if sparse.issparse(X):
            self._require_room(8 * width, "One weight for each", _SMALLER)
            self._require_room(12 * monomials.stored_values(X), f"Storing them for {n:,} rows", lazily)
            out = monomials.of_sparse(X)
            return _before(np.ones(n), out) if self.include_bias else out
        self._require_room(8 * n * width, f"Storing them for {n:,} rows", lazily)
        out = np.empty((n, width))
        out[:, : int(self.include_bias)] = 1
        monomials.write_dense(X, out[:, int(self.include_bias) :])
        return out

    def _require_room(self, size: int, purpose: str, advice: str) -> None:
        require_room(self._monomials(), size, purpose, advice, bias=bool(self.include_bias))


class RadialBasis(_Basis):
    """`x -> (||x||^2, x)`. A hyperplane in this space is a sphere, with any centre, in that of x."""

    def _width(self) -> int:
        return self.n_features_in_ + 1

    def _names(self, inputs: list[str]) -> list[str]:
        return ["||x||^2", *inputs]

    def _expand(self, X: Any) -> Any:
        if sparse.issparse(X):
            return _before(X.power(2).sum(axis=1), X)
        out = np.empty((len(X), self._width()))
        out[:, 1:] = X
        out[:, 0] = np.einsum("ij,ij->i", out[:, 1:], out[:, 1:])
        return out


def _before(column: np.ndarray, X: sparse.csr_array) -> sparse.csr_array:
    return sparse.hstack([sparse.csr_array(column[:, None]), X], format="csr")

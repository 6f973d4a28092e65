"""A model that knows its encoder, and so takes raw inputs as well as their features."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from linlens.errors import InputError
from linlens.estimators.encoder import Encoder
from linlens.estimators.model import LinearModel
from linlens.estimators.token_scores import score_tokens
from linlens.models.run_options import RUNNING
from linlens.records.extraction import Recipe
from linlens.records.tokens import TokenScores
from linlens.rows import Rows

if TYPE_CHECKING:
    from linlens.models.featurizer import Featurizer
    from linlens.models.loaded import LoadedModel


class RecordedEncoder(Encoder):
    """The encoder that a recipe names. It passes a matrix of features on as it is, and loads nothing for it.

    `model` is a moved folder or a loaded model. Only the caller sets `trust_remote_code`: no recipe has it.
    """

    def __init__(
        self,
        recipe: Recipe,
        n_features: int,
        *,
        model: Any = None,
        processor: Any = None,
        batch_size: int | None = None,
        device: Any = None,
        trust_remote_code: bool = False,
    ) -> None:
        self.recipe = recipe
        self.n_features = n_features
        self.model = model
        self.processor = processor
        self.batch_size = batch_size
        self.device = device
        self.trust_remote_code = trust_remote_code

    @classmethod
    def of(cls, source: LoadedModel, recipe: Recipe, n_features: int) -> RecordedEncoder:
        """A model that its name brings back is let go, so that a result does not pin it in memory."""
        from linlens.models.featurizer import Featurizer

        encoder = cls(recipe, n_features, **{name: getattr(source.options, name) for name in RUNNING})
        if recipe.revision is None:
            encoder.model = source.model
            encoder._current().featurizer = Featurizer(source, recipe)
        return encoder

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Weights that are fitted anew on a matrix may belong to any other encoder."""
        self._outdated = self._is_features(X)
        return self

    def transform(self, X: Any, *, spans: Any = None, positions: Any = None) -> Any:
        return X if self._is_features(X) else super().transform(X, spans=spans, positions=positions)

    def _is_features(self, X: Any) -> bool:
        if self.recipe.kind == "input":  # a module's own inputs may be a matrix too
            return isinstance(X, Rows)
        width = _matrix_width(X)
        if width and self.recipe.kind not in ("audio", "image") and _holds_integers(X):
            raise InputError(
                "X holds whole numbers, as token ids do; expected raw inputs, or features as floats."
            )
        return width == self.n_features if self.recipe.kind == "audio" else width is not None

    def _recipe(self) -> Recipe | None:
        if getattr(self, "_outdated", False):
            return None
        has_moved = isinstance(self.model, str | os.PathLike) and Path(self.recipe.model).is_absolute()
        return (
            replace(self.recipe, model=str(Path(self.model).expanduser().resolve()))
            if has_moved
            else self.recipe
        )

    def _featurizer(self) -> Featurizer:
        if self._recipe() is None:
            raise InputError(
                "The model was fitted again on a matrix, so its encoder is not known; expected features. "
                "Fit it on raw inputs to keep the encoder."
            )
        return super()._featurizer()

    def _load(self, earlier: Recipe | None) -> Featurizer:
        from linlens.models.featurizer import Featurizer
        from linlens.models.recipe import load_for

        return Featurizer(load_for(self.recipe, self.model, **self._running()), self.recipe)


class EncodedModel(LinearModel):
    """A `LinearModel` behind its `encoder`. Every method takes texts, images and so on, or their features.

    `linlens.load` gives one for a file that names its encoder, and a sweep as its `model`.
    """

    def __init__(
        self,
        estimator: Any,
        encoder: RecordedEncoder,
        *,
        scale: str = "none",
        degree: int = 1,
        pool: str | int | None = None,
    ) -> None:
        super().__init__(estimator, scale=scale, degree=degree, pool=pool)
        self.encoder = encoder

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, mask: Any = None, **fit_params: Any) -> Self:
        encoder = clone(self.encoder).fit(X)
        super().fit(encoder.transform(X), y, sample_weight, mask=mask, **fit_params)
        self.encoder_ = encoder
        return self

    def view(self, X: Any, mask: Any = None) -> Rows:
        return super().view(self.encode(X), mask)

    def encode(self, inputs: Any, *, spans: Any = None, positions: Any = None) -> Any:
        """The features of raw inputs, which every other method takes in their place."""
        check_is_fitted(self)
        return self.encoder_.transform(inputs, spans=spans, positions=positions)

    def score_tokens(self, text: Any, *, label: Any = None) -> TokenScores:
        """The probe's score at each token that it pools of one input. A notebook shows them shaded.

        The shades stand for `label`: by default the positive one of two classes, or else the one predicted.
        """
        check_is_fitted(self)
        head = self._head()
        return score_tokens(self.encoder_._featurizer(), head, head.scores, text, label)

    def __getattr__(self, name: str) -> Any:
        """Also the estimator's own parameters and attributes, as if the file had named no encoder."""
        estimator = vars(self).get("estimator_")
        if not name.startswith("_") and name in getattr(estimator, "__dict__", ()):
            return getattr(estimator, name)
        return super().__getattr__(name)


def _holds_integers(X: Any) -> bool:
    return "int" in str(X.dtype if hasattr(X, "dtype") else np.asarray(X[:1]).dtype)


def _matrix_width(X: Any) -> int | None:
    """None unless X is rows of numbers."""
    if isinstance(X, list | tuple):
        is_row = len(X) > 0 and (isinstance(X[0], list | tuple) or getattr(X[0], "ndim", 0) == 1)
        first = X[0][0] if is_row and len(X[0]) else None
        return len(X[0]) if isinstance(first, int | float | np.number) else None
    if len(getattr(X, "shape", ())) != 2:
        return None
    holds_objects = hasattr(X, "columns") or getattr(getattr(X, "dtype", None), "kind", "f") in "OUST"
    return _matrix_width(np.asarray(X[:1]).tolist()) if holds_objects else int(X.shape[1])

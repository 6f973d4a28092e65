"""`Encoder`: one layer of a model under one pooling, as a scikit-learn transformer that loads it once."""

from __future__ import annotations

import threading
import warnings
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from linlens.models.run_options import RUNNING, Options, require_torch_extra
from linlens.records.extraction import Recipe

if TYPE_CHECKING:
    from linlens.models.featurizer import Featurizer


class _Loaded:
    """The model that one set of `parameters` loads. A pickle keeps only the `recipe`, and so the commit."""

    def __init__(self, parameters: dict[str, Any], recipe: Recipe | None = None) -> None:
        self.parameters, self.recipe = parameters, recipe
        self.featurizer: Featurizer | None = None
        self.lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Loaded, (self.parameters, self.recipe)


_ONE_LOOKUP_AT_A_TIME = threading.Lock()


@dataclass(eq=False, repr=False)
class Encoder(TransformerMixin, BaseEstimator):
    """`transform(inputs)` gives the vectors of `linlens.embed`, whose arguments these are, as `[N, D]`.

    It is made for pipelines and services. The model loads at the first call and is then kept, also by the
    clones that a search makes. Any number of threads may call it, and no features are written to disk. There
    is nothing to fit. `linlens.save` records it as a pipeline's first step.
    """

    model: Any
    _: KW_ONLY
    pool: str | int
    layer: int | str = -1
    site: str = "residual"
    head: int | None = None
    feature_axis: int | None = None
    role: str | None = None
    generation_prompt: bool = True
    skip_first: bool | None = None
    prefix: str | None = None
    max_length: int | None = None
    processor: Any = None
    batch_size: int | None = None
    revision: str | None = None
    device: Any = "auto"
    dtype: Any = "auto"
    trust_remote_code: bool = False

    def fit(self, X: Any = None, y: Any = None) -> Self:
        return self

    def transform(self, X: Any, *, spans: Any = None, positions: Any = None) -> np.ndarray:
        """A float32 row for each input, or for each word. A data frame must have one column."""
        if hasattr(X, "columns") and len(X.columns) == 1:
            X = X[X.columns[0]]
        featurizer = self._featurizer()
        vectors, notes = featurizer.vectors(X, spans=spans, positions=positions)
        self._loaded.recipe = featurizer.recipe
        for note in notes:
            warnings.warn(note, stacklevel=3)
        return vectors

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        """The default would copy a loaded model, and load a named one again for every fold."""
        twin = type(self)(**self.get_params(deep=False))
        twin._loaded = self._current()
        return twin

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit, tags.input_tags.string, tags.input_tags.two_d_array = False, True, False
        return tags

    def _recipe(self) -> Recipe | None:
        """What a model file records."""
        return self._current().recipe or self._featurizer().recipe

    def _current(self) -> _Loaded:
        with _ONE_LOOKUP_AT_A_TIME:
            # Not by get_params, which would read the signature again for every request.
            earlier = self._loaded.parameters if hasattr(self, "_loaded") else None
            if earlier is None or earlier != {name: getattr(self, name) for name in earlier}:
                self._loaded: _Loaded = _Loaded(self.get_params(deep=False))
            return self._loaded

    def _featurizer(self) -> Featurizer:
        loaded = self._current()
        with loaded.lock:
            if loaded.featurizer is None:
                require_torch_extra("Encoding raw inputs")
                loaded.featurizer = self._load(loaded.recipe)
            return loaded.featurizer

    def _load(self, earlier: Recipe | None) -> Featurizer:
        from linlens.models.featurizer import Featurizer
        from linlens.models.loaded import LoadedModel
        from linlens.models.recipe import load_for

        if earlier is None:
            where = {
                name: getattr(self, name)
                for name in ("layer", "pool", "role", "site", "head", "feature_axis")
            }
            options = Options.among(
                self.get_params(deep=False) | {"layers": [self.layer], "pools": [self.pool]}
            )
            return Featurizer(LoadedModel(self.model, options), Recipe("", None, **where))
        if earlier.revision is not None:
            return Featurizer(load_for(earlier, **self._running()), earlier)
        return Featurizer(load_for(earlier, self.model, revision=self.revision, **self._running()), earlier)

    def _running(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in RUNNING}

"""A saved model as the commands apply it: without scikit-learn, unless the file holds a pipeline."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from linlens.files.model_description import StoredModel
from linlens.rows import as_rows
from linlens.rows.views.rescaled import whole_matrix


def pipeline_of(stored: StoredModel, path: str) -> Any:
    """None unless the file holds steps that only scikit-learn can run."""
    if not stored.steps:
        return None
    from linlens.estimators.persistence import estimator_of

    return estimator_of(stored, path)


def front_of(stored: StoredModel, path: str) -> Callable[[Any], Any]:
    """From features to what the model's last step takes."""
    if (pipeline := pipeline_of(stored, path)) is None:
        return lambda X: X

    def transformed(X: Any) -> Any:
        X, model = whole_matrix(as_rows(X)), pipeline
        with warnings.catch_warnings():
            # The reader matched them.
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            while hasattr(model, "steps"):
                X, model = model[:-1].transform(X) if model.steps[1:] else X, model[-1]
        return X

    return transformed

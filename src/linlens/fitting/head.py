"""The head: from features to scores, and from scores to decisions.

    score = feature_map(x) @ coef.T + intercept

Two classes share one score. It rises with the second class, as scikit-learn's `decision_function` does, and
that class is predicted where it is above the threshold. Scores and thresholds have this sign wherever they
are shown or saved, so if the first class is the positive one, its rows lie below the threshold.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np

from linlens.data.columns import require_same_columns
from linlens.data.feature_map import FeatureMap
from linlens.data.many_targets import matching_target
from linlens.data.row_weights import row_weights
from linlens.data.target import Target, class_target, recoded
from linlens.errors import InputError
from linlens.fitting.abstention import Scope
from linlens.geometry.margins import margins
from linlens.geometry.scores import (
    LARGE_OFFSET,
    distances_of,
    log_probabilities,
    predicted_codes,
    require_width,
    scores_of,
)
from linlens.geometry.weights import is_regressor, target_names_of, weights_of
from linlens.records.margins import Margins
from linlens.rows import Rows, as_rows


@dataclass(frozen=True, eq=False)
class Head:
    """Without `classes`, the score is the prediction. Many targets have a row each in `coef` and `classes`.

    `positive` is the index of the class that a probe was set to find, and `threshold` is zero if it is None.
    `offset` is the training rows' `large_offset`, which an export needs since it has no rows to look at.
    `feature_names` are those of X, and `estimator` names the class that fits such a model.
    """

    coef: np.ndarray
    intercept: np.ndarray
    classes: np.ndarray | None
    _: KW_ONLY
    feature_map: FeatureMap | None = None
    threshold: float | None = None
    positive: int | None = None
    false_positive_rate: float | None = None  # that the threshold was set for
    scope: Scope | None = None  # outside which the model refuses to answer
    offset: np.ndarray | None = None
    feature_names: Sequence[str] | None = None
    target_names: Sequence[str] | None = None
    estimator: str = "the model"

    @property
    def probabilistic(self) -> bool:
        return self.estimator.startswith("LogisticRegression")

    @property
    def many_targets(self) -> bool:
        return len(self.coef) > 1 if self.classes is None else np.ndim(self.classes) == 2

    @property
    def n_features(self) -> int:
        return self.coef.shape[1] if self.feature_map is None else self.feature_map.n_features

    @property
    def pool(self) -> str | int | None:
        return None if self.feature_map is None else self.feature_map.pool

    @property
    def positive_code(self) -> int:
        """Of two classes, the second is positive unless the first was chosen."""
        return 1 if self.positive is None else self.positive

    @property
    def positive_label(self) -> Any:
        return None if self.positive is None else np.asarray(self.classes).tolist()[self.positive]

    @property
    def boundary_intercept(self) -> np.ndarray:
        """The intercept that gives the same decisions with no threshold."""
        return self.from_boundary(self.intercept)

    def cancellation(self, *scalings: tuple[Any, Any]) -> float:
        """About how many times a score its largest terms are, behind these (centre, spread) scalings.

        Rounding the input is magnified by as much. A classifier's scores are taken to be of size 1.
        """
        ratios = [np.max(np.abs(center) / spread) for center, spread in scalings]
        if self.classes is not None:
            ratios.append(abs(self.intercept).max())
        if self.offset is not None:
            ratios += [LARGE_OFFSET, abs(self.coef * self.offset).max() * (self.classes is not None)]
        return float(max(ratios, default=1))

    def part(self, output: int) -> Self:
        """The head of one of many targets."""
        return replace(
            self,
            coef=self.coef[output : output + 1],
            intercept=self.intercept[output : output + 1],
            classes=None if self.classes is None else self.classes[output],
            target_names=None,
        )

    def view(self, X: Any, mask: Any = None, *, device: Any = None) -> Rows:
        """X as the weights see it, once its columns are known to be those of training."""
        require_same_columns(X, self.feature_names)
        if self.feature_map is not None:
            return self.feature_map.view(X, mask, device=device)
        rows = as_rows(X, device=device)
        require_width(rows, self.n_features, self.estimator)
        return rows

    def scores(self, X: Any, *, device: Any = None) -> np.ndarray:
        """Of shape (rows, outputs)."""
        return scores_of(self.view(X, device=device), self.coef, self.intercept)

    def predict(self, X: Any, *, device: Any = None) -> np.ndarray:
        """None for a row that the model refuses."""
        answers = self.decide(self.scores(X, device=device))
        return (
            answers
            if self.scope is None
            else np.where(self.abstains(X, device=device), np.array(None), answers)
        )

    def abstains(self, X: Any, *, device: Any = None) -> np.ndarray:
        rows = self.view(X, device=device)
        return np.zeros(rows.n_rows, bool) if self.scope is None else self.scope.familiarity(rows) < 0

    def from_boundary(self, scores: np.ndarray) -> np.ndarray:
        """The scores less the threshold, so that the decision changes at zero."""
        return scores - self.threshold if self.threshold else scores

    def codes(self, scores: np.ndarray) -> np.ndarray:
        """The index of each row's predicted class, or with many targets a column of them for each."""
        scores = self.from_boundary(scores)
        return (scores > 0).astype(np.intp) if self.many_targets else predicted_codes(scores)

    def decide(self, scores: np.ndarray) -> np.ndarray:
        """One prediction a row, refused or not, or with many targets a column of them for each."""
        if self.classes is None:
            return scores if self.many_targets else scores.ravel()
        codes = self.codes(scores)
        return self.classes[np.arange(len(self.coef)), codes] if self.many_targets else self.classes[codes]

    def lead(self, scores: np.ndarray, code: int | None = None) -> np.ndarray:
        """How far each row is on a class's side of the threshold, or ahead of its strongest rival.

        The class is the positive one unless `code` names another.
        """
        code = self.positive_code if code is None else code
        if len(self.coef) == 1:
            return self.from_boundary(scores.ravel()) * (1 if code else -1)
        return scores[:, code] - np.delete(scores, code, axis=1).max(axis=1)

    def distances(self, scores: np.ndarray) -> np.ndarray:
        """Signed distances from the boundary, in the units of the mapped features."""
        # Stored models whose threshold comes without a positive class measure from the score zero.
        return distances_of(scores if self.positive is None else self.from_boundary(scores), self.coef)

    def margins(self, scores: np.ndarray, codes: np.ndarray, **options: Any) -> Margins:
        """Where rows whose classes are `codes` lie against the boundary."""
        return margins(self.from_boundary(scores), codes, self.coef, self.classes, **options)

    def log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """A column for each class, or with many targets for the second class of each."""
        return -np.logaddexp(0, -scores) if self.many_targets else log_probabilities(scores)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(self.log_probabilities(scores))

    def accuracy(self, scores: np.ndarray, y: Any, sample_weight: Any = None, answered: Any = True) -> float:
        """A label that the model does not know counts as an error, and so does a row that is not `answered`.

        With many targets a row is right if all of its labels are, and is left out if it has none.
        """
        weights = row_weights(sample_weight, len(scores))
        if not self.many_targets:
            target = recoded(class_target(y, len(scores)), np.asarray(self.classes))
            return float(np.average((self.codes(scores) == target.values) & answered, weights=weights))
        target, known = self._held_against(y, weights)
        right = ((self.codes(scores) == target.values) | ~known).all(1)
        return float(np.average(right, weights=weights * known.any(1)))

    def target_scores(self, scores: np.ndarray, y: Any, sample_weight: Any = None) -> np.ndarray:
        """Each target's accuracy or R^2, over the rows that have it: NaN if none does."""
        weights = row_weights(sample_weight, len(scores))
        target, known = self._held_against(y, weights)
        values = np.where(known, target.values, 0)
        with np.errstate(invalid="ignore", divide="ignore"):
            shares = weights[:, None] * known
            if self.classes is not None:
                return (shares * (self.codes(scores) == values)).sum(0) / shares.sum(0)
            shares /= shares.sum(0)
            errors = (shares * (values - scores) ** 2).sum(0)
            values = values - values[shares.argmax(0), np.arange(len(errors))]  # so that a constant is zero
            spread = (shares * (values - (shares * values).sum(0)) ** 2).sum(0)
            # As in scikit-learn, a constant scores 1 if it is met exactly, and otherwise 0.
            return np.where(spread == 0, errors == 0, 1 - errors / spread)

    def _held_against(self, y: Any, weights: np.ndarray) -> tuple[Target, np.ndarray]:
        target = matching_target(y, len(weights), self.classes, len(self.coef), self.target_names)
        known = np.ones(target.values.shape, bool) if target.known is None else target.known
        if not known[weights > 0].any():
            raise InputError("Every label in y is missing or has no weight; expected some to score against.")
        return target, known


def head_of(linear: Any) -> Head:
    """The head of anyone's model, once `unwrapped`. A classifier that names no classes has them numbered."""
    if isinstance(own := getattr(linear, "_head", linear), Head):
        return own
    W, b, classes = weights_of(linear)
    if classes is None and not is_regressor(linear):
        classes = np.arange(max(len(W), 2))
    return Head(
        W,
        b,
        classes,
        threshold=getattr(linear, "threshold_", None),
        positive=positive_index(classes, getattr(linear, "positive_", None)),
        target_names=target_names_of(linear) or None,
        **limits_of(getattr(linear, "__dict__", {})),
    )


def limits_of(fitted: Mapping[str, Any]) -> dict[str, Any]:
    """A head's `false_positive_rate` and `scope`, from an estimator's attributes."""
    share = fitted.get("abstain_")
    scope = None if share is None else Scope(share, fitted["scope_centers_"], fitted["scope_limits_"])
    return {"false_positive_rate": fitted.get("false_positive_rate_"), "scope": scope}


def positive_index(classes: Any, label: Any) -> int | None:
    return None if label is None else np.asarray(classes).tolist().index(label)

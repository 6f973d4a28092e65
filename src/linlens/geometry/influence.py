"""Feature influence that survives a change of units, in two passes over the rows.

    contribution = mean |x_j w_j|        standardised weight = w_j std(x_j)
    activation pattern = Cov(X) W Cov(s)^-1        (Haufe et al., 2014)

`Cov(X) W` is the covariance of the features with the scores, so no d x d matrix is needed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from linlens.geometry.scores import require_finite_result, require_width
from linlens.records.influence import FeatureInfluence, Influence
from linlens.rows import Block, Rows
from linlens.rows.arrays import Array, like, to_numpy
from linlens.rows.blocks import block_of
from linlens.rows.views.rescaled import float64_matrix, in_small_blocks
from linlens.rows.views.used_columns import used_columns, widened

# Rankings are compared over this many leading features.
_LEADERS = 5
# A large raw weight misleads when another feature beats it by this factor once both are standardised.
_OVERTAKEN = 2.0
# A correlation counts once it is this many standard errors, 1/sqrt(n), from what is expected.
_STANDARD_ERRORS = 4.0
# A weight misleads when the correlation that it implies and the actual one differ by this share.
_UNEXPLAINED = 0.75
# From this correlation on, a feature follows the score closely.
_STRONG_CORRELATION = 0.5
# Multinomial scores sum to a constant, so their covariance has an eigenvalue that is only rounding.
_RANK_CUTOFF = 1e-10


def influence(
    rows: Rows, W: np.ndarray, classes: Any = None, *, names: Sequence[str] | None = None, top: int = 20
) -> Influence:
    """The influence of each feature of `rows` under W [k, d]."""
    require_width(rows, W.shape[1])
    width = rows.n_features
    # The first columns stay, to fill a ranking that the used ones do not.
    needed = np.append(np.flatnonzero(W.any(axis=0)), np.arange(min(max(top, _LEADERS), width)))
    rows, columns = used_columns(rows, needed) or (rows, np.arange(width))
    W = W if len(columns) == width else W[:, columns]

    magnitude, deviation, with_scores, of_scores = _moments(in_small_blocks(rows), W)
    score_deviation = np.sqrt(np.diag(of_scores))[:, None]
    standardized = W * deviation
    both = score_deviation * deviation
    correlations = np.clip(np.divide(with_scores, both, out=np.zeros(W.shape), where=both > 0), -1, 1)
    patterns = np.linalg.pinv(of_scores, _RANK_CUTOFF, hermitian=True) @ with_scores
    contributions = np.abs(W) * magnitude
    labels = list(range(max(len(W), 2))) if classes is None else np.asarray(classes).tolist()
    labels = labels[-len(W) :]  # a single hyperplane speaks for the second class

    def ranked(measure: np.ndarray, count: int) -> tuple[FeatureInfluence, ...]:
        """The features with the largest `measure`, each on the hyperplane where it is largest."""
        size, found = np.abs(measure), []
        for j in np.argsort(-size.max(axis=0), kind="stable")[:count].tolist():
            k = size[:, j].argmax()
            figures = (float(x[k, j]) for x in (W, standardized, contributions, patterns, correlations))
            name = f"x{columns[j]}" if names is None else str(names[columns[j]])
            found.append(FeatureInfluence(int(columns[j]), name, labels[k], *figures))
        return tuple(found)

    by_weight, by_correlation = (ranked(x, max(top, _LEADERS)) for x in (standardized, correlations))
    spreads = dict(zip(labels, score_deviation[:, 0], strict=True))
    noise = _STANDARD_ERRORS / np.sqrt(rows.n_rows)
    warnings = (
        _scale_warning(ranked(W, _LEADERS), by_weight),
        _suppressor_warning(by_weight[:_LEADERS], spreads, noise),
        _redundancy_warning(by_correlation[:_LEADERS], spreads, noise),
    )
    return Influence(
        rows=rows.n_rows,
        features=width,
        top=by_weight[:top],
        top_patterns=by_correlation[:top],
        warnings=tuple(warning for warning in warnings if warning),
        weights=widened(W, columns, width),
        standardized_weights=widened(standardized, columns, width),
        contributions=widened(contributions, columns, width),
        patterns=widened(patterns, columns, width),
        correlations=widened(correlations, columns, width),
    )


def _moments(rows: Rows, W: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """`mean |x|`, `std x`, `Cov(s, x)` and `Cov(s)`."""
    n, ones = rows.n_rows, rows.attach(np.ones(rows.n_rows))
    with np.errstate(over="ignore", invalid="ignore"):
        mean, magnitude = (to_numpy(total) / n for total in rows.scan(_sums, ones))
    require_finite_result(rows, magnitude)
    totals = rows.scan(_centred_products, ones, rows.place(mean), rows.place(np.ascontiguousarray(W.T)))
    variance, with_scores, score_mean, of_scores = (to_numpy(total) / n for total in totals)
    # The centred scores sum to rounding, not to zero, and an offset in x would multiply that.
    return magnitude, np.sqrt(variance), with_scores.T - np.outer(score_mean, mean), of_scores


def _sums(block: Block, ones: Array) -> tuple[Array, Array]:
    X = float64_matrix(block)
    return block_of(X).transpose_times(ones), block_of(abs(X)).transpose_times(ones)


def _centred_products(block: Block, ones: Array, mean: Array, W: Array) -> tuple[Array, ...]:
    scores = block.times(W) - like(mean, W) @ W
    return block.squares(ones, mean), block.transpose_times(scores), scores.sum(0), scores.T @ scores


def _implied_correlation(feature: FeatureInfluence, spreads: dict[Any, float]) -> float:
    """Its correlation with the score, were the features uncorrelated. `spreads` holds each `std(s)`."""
    return feature.standardized_weight / spreads[feature.label] if spreads[feature.label] > 0 else 0.0


def _scale_warning(
    raw_leaders: Sequence[FeatureInfluence], leaders: Sequence[FeatureInfluence]
) -> str | None:
    for place, raw in enumerate(raw_leaders):
        for rival in leaders[: place + 1]:
            overtakes = abs(rival.standardized_weight) > _OVERTAKEN * abs(raw.standardized_weight)
            if overtakes and abs(rival.weight) < abs(raw.weight):
                return (
                    f"The features' scales differ, so the raw weights mislead: {raw.name} has a larger "
                    f"weight than {rival.name} (in size, {abs(raw.weight):.3g} against "
                    f"{abs(rival.weight):.3g}) but a smaller standardised weight "
                    f"({abs(raw.standardized_weight):.3g} against {abs(rival.standardized_weight):.3g}). "
                    "Rank by standardised weight."
                )
    return None


def _suppressor_warning(
    leaders: Sequence[FeatureInfluence], spreads: dict[Any, float], noise: float
) -> str | None:
    for feature in leaders:
        alone = _implied_correlation(feature, spreads)
        shortfall = abs(alone) - np.sign(alone) * feature.correlation
        if alone != 0 and shortfall > max(_UNEXPLAINED * abs(alone), noise):
            how = "has the opposite sign, and size" if alone * feature.correlation < 0 else "is only"
            return (
                f"The features are correlated, so the weights mislead: {feature.name} has a standardised "
                f"weight of size {abs(feature.standardized_weight):.3g}, but its correlation with the score "
                f"{how} {abs(feature.correlation):.2f}. It serves to cancel other features. The "
                "activation patterns show where the signal is."
            )
    return None


def _redundancy_warning(
    best_correlated: Sequence[FeatureInfluence], spreads: dict[Any, float], noise: float
) -> str | None:
    for feature in best_correlated:
        strength, alone = abs(feature.correlation), abs(_implied_correlation(feature, spreads))
        if strength > _STRONG_CORRELATION and strength - alone > max(_UNEXPLAINED * strength, noise):
            return (
                f"The features are correlated, so the weights mislead: {feature.name} has a correlation of "
                f"size {strength:.2f} with the score but a standardised weight of only "
                f"{abs(feature.standardized_weight):.3g}, because other features carry the same signal. The "
                "activation patterns show where the signal is."
            )
    return None

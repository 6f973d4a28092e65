"""What cross-validation measures on each fold, and the one rule by which it then chooses C."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from linlens.errors import InputError
from linlens.geometry.point_metrics import balanced_rows, point_score
from linlens.solve.problem import Problem

Fold = tuple[np.ndarray, np.ndarray]

# Weighted scores this close are the same count of rows.
TIE = 1e-12
_LOSS_TIE = 1e-3
# A near tie goes to a loss that is lower by this share of itself, or by that share of all that features gain.
_SHARE_OF_LOSS, _SHARE_OF_GAIN = 0.05, 0.2


@dataclass(frozen=True, eq=False)
class Criterion:
    """`scoring` and `positive`, a class's code, are as in `point_score`.

    `weights` are the rows' weights in that score, where those are not the problem's own. Without `near_ties`
    the best score wins, however narrowly.
    """

    scoring: str = "accuracy"
    positive: int | None = None
    weights: np.ndarray | None = None
    near_ties: bool = True

    def row_weights(self, problem: Problem) -> np.ndarray:
        return problem.weights if self.weights is None else self.weights * (problem.weights > 0)

    def of_fold(self, problem: Problem, scores: np.ndarray, fold: Fold) -> list[float]:
        """The held-out and the training score, from every row's scores."""
        labels, weights = problem.target.values, self.row_weights(problem)
        how = {"positive": self.positive, "probabilistic": problem.loss.probabilistic}
        return [
            point_score(self.scoring, labels[side], scores[side], weights[side], **how)  # type: ignore[arg-type]
            for side in reversed(fold)
        ]

    def choose(self, problem: Problem, folds: Sequence[Fold], score: np.ndarray, loss: np.ndarray) -> int:
        """The position of the best C, from each one's mean held-out score and loss.

        Where a score is flat in C, its peak is luck, and may fall on a C so small that the weights have lost
        what the features know. So within one standard error of the peak, a clearly lower loss wins.
        """
        peak = peak_of(score, loss)
        rival = int(np.where(self.contenders(problem, folds, score), loss, np.inf).argmin())
        gain = max(featureless_loss(problem) - loss[rival], 0.0)
        clearly = max(min(_SHARE_OF_LOSS * loss[peak], _SHARE_OF_GAIN * gain), _LOSS_TIE * loss[peak])
        return rival if loss[rival] < loss[peak] - clearly else peak

    def contenders(self, problem: Problem, folds: Sequence[Fold], score: np.ndarray) -> np.ndarray:
        """Which scores are as good as the best, within its noise."""
        best, held = float(score.max()), np.concatenate([held for _, held in folds])
        if not self.near_ties or self.scoring == "log_loss":
            return score >= best - TIE
        counts = np.bincount(problem.target.values[held[problem.weights[held] > 0]])
        trials = counts.sum() if self.scoring == "accuracy" else balanced_rows(counts)
        # The lower end of Wilson's interval rises with the peak, so a C that is out never comes back.
        spread = math.sqrt(max(best * (1 - best), 0.0) / trials + 1 / (2 * trials) ** 2)
        return score >= min((best + 1 / (2 * trials) - spread) / (1 + 1 / trials), best) - TIE

    def mean_over_folds(self, scores: np.ndarray) -> np.ndarray:
        """Along the first axis. A fold that holds out only one class has no area under a curve."""
        if np.isnan(scores).all():
            raise InputError(
                f"No fold holds out both the positive class and another, so {self.scoring} cannot choose C; "
                "expected larger folds. Use fewer folds, another scoring, or a fixed C."
            )
        return np.nanmean(scores, axis=0)


def peak_of(score: np.ndarray, loss: np.ndarray) -> int:
    """The best score. An exact tie goes to the lower loss, and then to the smaller C."""
    tied = score >= score.max() - TIE
    return int(np.argmax(tied & (loss <= (1 + _LOSS_TIE) * loss[tied].min())))


def featureless_loss(problem: Problem) -> float:
    """The mean loss of the best intercepts alone."""
    shares = np.bincount(problem.target.values, problem.weights) / problem.weights.sum()
    if problem.loss.probabilistic:
        return float(-shares[shares > 0] @ np.log(shares[shares > 0]))
    own = shares[-problem.target.outputs :]
    each = 2 * np.minimum(own, 1 - own) if problem.loss.name == "hinge" else 4 * own * (1 - own)
    return float(each.sum())

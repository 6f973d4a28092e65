"""Cross-validation over a grid of C. Every fold is fitted from its weights at the last C, and scored.

A fold is the whole matrix with zero weights on its held-out rows, so nothing is copied.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from linlens.records.progress import listening, report_progress
from linlens.solve.criterion import TIE, Criterion, Fold, featureless_loss, peak_of
from linlens.solve.grids import rounded
from linlens.solve.penalties import ElasticNet
from linlens.solve.problem import Problem, Solution
from linlens.solve.solver import solve

STAGE = "Choosing C"
_MOST_EXTENSIONS = 12
# The grid grows while its last step lowered the held-out loss by this share.
_STILL_FALLING = 3e-4
_RISE, _STEEP_RISE = 1.02, 1.1  # of the held-out loss, from one C to the next
# Before a long jump, a C this many times the last shows whether the rows are about to come apart.
_TRIAL_STEP = 100.0


@dataclass(frozen=True)
class Path:
    """Arrays are (folds, Cs). A score is the criterion's, or R^2. `loss` is the held-out rows' mean."""

    Cs: np.ndarray
    score: np.ndarray
    loss: np.ndarray
    train_score: np.ndarray
    best: int
    fold_coefs: list[np.ndarray]  # at the best C
    fold_intercepts: list[np.ndarray]
    start: Solution | None = None  # the folds' average there, which is close to the fit on all rows
    unconverged: int = 0  # fits that were not proved within their tolerance
    weights: np.ndarray | None = None  # on request: (folds, Cs, outputs, d + 1), the intercept last

    @property
    def C(self) -> float:
        return float(self.Cs[self.best])


@dataclass(frozen=True)
class SearchSettings:
    """How each fold is fitted and judged. With `mean`, C multiplies a mean loss."""

    folds: Sequence[Fold]
    criterion: Criterion
    mean: bool
    tol: float
    max_iter: int
    keep_weights: bool


@dataclass
class _Candidate:
    """All folds at one C."""

    C: float
    figures: np.ndarray  # (targets, folds, 3): the held-out score and loss, and the training score
    unconverged: np.ndarray  # for each target
    weights: np.ndarray | None
    solutions: list[Solution]  # only while this C may yet be chosen


class GridSearch(ABC):
    """Many targets share the grid, and each chooses for itself. `targets` are their problems."""

    def __init__(self, problem: Problem, settings: SearchSettings, targets: list[Problem]) -> None:
        self._problem, self._settings, self._targets = problem, settings, targets
        self._candidates: list[_Candidate] = []
        self._planned = 0
        # Sparse weights start best from the last ones as they are, since any mixture fills in their zeros.
        self._sparse = isinstance(problem.penalty, ElasticNet)

    @abstractmethod
    def _solve_folds(self, C: float, starts: list[Solution]) -> list[Solution]: ...

    @abstractmethod
    def _figures(self, solutions: list[Solution]) -> np.ndarray: ...

    def fit_all(self, Cs: np.ndarray, patience: int | None, least_gain: float = 0.0) -> None:
        self._planned = len(Cs)
        solutions: list[Solution] = []
        before = solutions
        for C in Cs.tolist():
            starts = solutions if self._sparse else _extrapolated(solutions, before)
            solutions, before = self._fit(C, starts), solutions
            if all(
                _is_past_the_best(*curve, patience) or _has_levelled(curve[1], least_gain)
                for curve in self._curves()
            ):
                return

    def try_larger(self, Cs: np.ndarray) -> None:
        """Fit those that lie well above the grid so far, unless the features in use overfit already."""
        ahead, trial = Cs[Cs > 2 * self._candidates[-1].C].tolist(), self._candidates[-1].C * _TRIAL_STEP
        for C in [trial, *ahead] if ahead and ahead[0] > _TRIAL_STEP * trial else ahead:
            trained = self._settings.criterion.mean_over_folds(self._candidates[-1].figures[..., 2].T)
            if all(map(_overfits, self._targets, (loss for _, loss in self._curves()), trained)):
                return
            self._add(C)

    def extend(self, ratio: float) -> None:
        """While some target may do better beyond an end of the grid."""
        hopeful = np.ones(len(self._targets), bool)
        for _ in range(_MOST_EXTENSIONS):
            curves = self._curves()
            ways = np.array([_way_to_better(*curve) for curve in curves]) * hopeful
            if np.any(ways > 0):
                self._add(self._candidates[-1].C * ratio)
            elif ways.any() and not self._sparse:
                self._add(self._candidates[0].C / ratio)
            else:
                return
            hopeful &= [score.max() < 1 - TIE for score, _ in curves]  # else only confidence is left to gain

    def paths(self) -> list[Path]:
        return [self._path(output, curve) for output, curve in enumerate(self._curves())]

    def _path(self, output: int, curve: tuple[np.ndarray, np.ndarray]) -> Path:
        settings, candidates, many = self._settings, self._candidates, self._problem.target.many
        best = settings.criterion.choose(self._targets[output], settings.folds, *curve)
        score, loss, train_score = np.stack([candidate.figures[output].T for candidate in candidates], axis=2)
        own = slice(output, output + 1) if many else slice(None)
        kept = [candidate.weights[:, own] for candidate in candidates if candidate.weights is not None]
        solutions = [each.part(output) if many else each for each in candidates[best].solutions]
        coefs, intercepts = [each.coef for each in solutions], [each.intercept for each in solutions]
        average = np.median if self._sparse else np.mean
        start = replace(solutions[-1], coef=average(coefs, axis=0), intercept=average(intercepts, axis=0))
        Cs = np.array([candidate.C for candidate in candidates])
        unconverged = sum(candidate.unconverged[output] for candidate in candidates)
        weights = np.stack(kept, axis=1) if kept else None
        return Path(Cs, score, loss, train_score, best, coefs, intercepts, start, int(unconverged), weights)

    def _curves(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each target, the held-out score and loss at each C so far."""
        by_target = np.stack([candidate.figures for candidate in self._candidates], axis=2)
        mean = self._settings.criterion.mean_over_folds
        return [(mean(figures[..., 0]), mean(figures[..., 1])) for figures in by_target]

    def _add(self, C: float) -> None:
        self._planned += 1
        held = [candidate.solutions for candidate in self._candidates if candidate.solutions]
        self._fit(rounded(C), held[0] if self._candidates[0].C > C else held[-1])

    def _fit(self, C: float, starts: list[Solution]) -> list[Solution]:
        self._report(0.0)
        settings, solutions, weights = self._settings, self._solve_folds(C, starts), None
        if settings.keep_weights:
            weights = np.array([np.column_stack([each.coef, each.intercept]) for each in solutions])
        proofs = [each.parts if self._problem.target.many else [each.certificate] for each in solutions]
        unconverged = np.sum([[not proof.converged for proof in fold] for fold in proofs], axis=0)
        self._candidates.append(_Candidate(C, self._figures(solutions), unconverged, weights, solutions))
        self._candidates.sort(key=lambda candidate: candidate.C)
        pairs = zip(self._targets, self._curves(), strict=True)
        contenders = np.any(
            [settings.criterion.contenders(one, settings.folds, curve[0]) for one, curve in pairs], axis=0
        )
        for beaten in np.flatnonzero(~contenders[:-1]):  # the last is where the search goes on from
            self._candidates[beaten].solutions = []
        return solutions

    def _report(self, share: float) -> None:
        report_progress(STAGE, len(self._candidates) + share, self._planned)

    def _solve(self, problem: Problem, start: Solution | None) -> Solution:
        settings = self._settings
        tol, rough = settings.tol, not settings.keep_weights  # fits that nobody gets back need no proof
        with listening(None):
            return solve(problem, tol=tol, max_iter=settings.max_iter, start=start, polish=False, rough=rough)


def _is_past_the_best(score: np.ndarray, loss: np.ndarray, patience: int | None) -> bool:
    if not patience:
        return False
    rising = np.all(np.diff(loss[-patience - 1 :]) > 0) or loss[-1] > _STEEP_RISE * loss[-2:][0]
    return peak_of(score, loss) < len(loss) - patience and bool(rising)


def _has_levelled(loss: np.ndarray, least_gain: float) -> bool:
    """On separable rows the loss falls for ever, so a small one is judged as if it were a quarter."""
    return bool(least_gain and len(loss) > 1 and loss[-2] - loss[-1] < least_gain * max(loss[-1], 0.25))


def _overfits(problem: Problem, loss: np.ndarray, training_score: float) -> bool:
    """The training rows have come apart, or the label is mostly known and the held-out loss climbs with C.

    A far larger C then only drives them further apart, in fits that are slow to converge.
    """
    climbs = loss[-1] > _RISE * loss[-2] and loss.min() < featureless_loss(problem) / 2
    return bool(training_score >= 1 - TIE or climbs)


def _way_to_better(score: np.ndarray, loss: np.ndarray) -> int:
    """1 for a larger C, -1 for a smaller one, or 0."""
    # A feature on a tiny scale shows in the held-out loss well before it changes a prediction.
    if peak_of(score, loss) == len(loss) - 1 or loss[-1] < (1 - _STILL_FALLING) * loss[-2]:
        return 1
    return -1 if peak_of(score[::-1], loss[::-1]) == len(loss) - 1 else 0


def _extrapolated(latest: list[Solution], before: list[Solution]) -> list[Solution]:
    """Logistic weights change smoothly with log C."""
    if not before or latest[0].multipliers is not None:
        return latest
    return [
        replace(new, coef=2 * new.coef - old.coef, intercept=2 * new.intercept - old.intercept)
        for new, old in zip(latest, before, strict=True)
    ]

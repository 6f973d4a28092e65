"""How the folds of a grid search are fitted: those of one target together, or many targets fold by fold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from linlens.errors import InputError
from linlens.geometry.scores import scores_of
from linlens.rows import Block
from linlens.rows.arrays import Array, cast, like, namespace, to_numpy
from linlens.solve.criterion import Fold
from linlens.solve.design import block_scores
from linlens.solve.grid_search import GridSearch, SearchSettings
from linlens.solve.losses import Logistic, Loss
from linlens.solve.problem import Problem, Solution

# Another fold's factors take about three times the steps, which outweighs a build unless this few do.
_FEW_STEPS = 3


class OneTargetSearch(GridSearch):
    def __init__(self, problem: Problem, settings: SearchSettings) -> None:
        super().__init__(problem, settings, [problem])
        rows, target = problem.design.rows, problem.target
        trained, held_out = (
            np.stack([problem.weights * np.bincount(part, minlength=len(target)) for part in side]).T
            for side in zip(*settings.folds, strict=True)
        )
        self._fold_weights = trained / trained.sum(0) if settings.mean else trained
        shares = (weights / weights.sum(0) for weights in (held_out, trained))
        per_row = (target.values.astype(np.int64), problem.loss.row_target(target), *shares)
        self._per_row = [rows.attach(values) for values in per_row]

    def _solve_folds(self, C: float, starts: list[Solution]) -> list[Solution]:
        problem = replace(self._problem, C=C, weights=self._fold_weights)
        shares_passes = isinstance(problem.loss, Logistic) and problem.weights.shape[1] > 1
        return (self._together if shares_passes else self._one_by_one)(problem, starts)

    def _together(self, problem: Problem, starts: list[Solution]) -> list[Solution]:
        solution = self._solve(problem, Solution.stacked(starts))
        return [solution.part(fold) for fold in range(len(solution.coef))]

    def _one_by_one(self, problem: Problem, starts: list[Solution]) -> list[Solution]:
        solutions, curvature = list[Solution](), None
        for fold, weights in enumerate(problem.weights.T):
            self._report(fold / problem.weights.shape[1])
            start = starts[fold] if starts else None
            if solutions and solutions[-1].multipliers is None and not self._sparse:
                start = _following(start, starts[:fold], solutions) if start else solutions[-1]
                start = replace(start, C=problem.C, curvature=curvature)
            solution = self._solve(replace(problem, weights=weights), start)
            solutions.append(replace(solution, curvature=None))
            curvature = solution.curvature if solutions[0].work.steps <= _FEW_STEPS else None
        return solutions

    def _figures(self, solutions: list[Solution]) -> np.ndarray:
        problem, design, criterion = self._problem, self._problem.design, self._settings.criterion
        thetas = [cast(design.theta_of(each.coef, each.intercept), design.precision) for each in solutions]
        figures = to_numpy(design.rows.scan(_fold_scores, problem.loss, thetas, *self._per_row)[0])
        if criterion.scoring != "accuracy" or criterion.weights is not None:
            for row, fold, each in zip(figures, self._settings.folds, solutions, strict=True):
                scores = scores_of(design.source, each.coef, each.intercept)
                row[::2] = criterion.of_fold(problem, scores, fold)
        return figures[None]


class ManyTargetsSearch(GridSearch):
    """A fold that leaves a target nothing to hold out, or only one class to train on, has no say in its C."""

    def __init__(self, problem: Problem, settings: SearchSettings) -> None:
        super().__init__(problem, settings, [problem.against_rest(t) for t in range(problem.target.outputs)])
        self._usable = usable_folds(problem, settings.folds)

    def _solve_folds(self, C: float, starts: list[Solution]) -> list[Solution]:
        solutions: list[Solution] = []
        for fold, (train, _) in enumerate(self._settings.folds):
            self._report(fold / len(self._settings.folds))
            weights, times = self._problem.weights, np.bincount(train, minlength=len(self._problem.target))
            if self._usable[:, fold].all():
                weights = (weights.T * times).T
            else:
                weights = weights.reshape(len(times), -1) * np.where(self._usable[:, fold], times[:, None], 1)
            problem, start = replace(self._problem, C=C, weights=weights), starts[fold] if starts else None
            if solutions and solutions[-1].multipliers is None and not self._sparse:
                start = _following(start, starts[:fold], solutions) if start else solutions[-1]
            solutions.append(self._solve(problem.averaged() if self._settings.mean else problem, start))
        return solutions

    def _figures(self, solutions: list[Solution]) -> np.ndarray:
        figures, loss = np.full((*self._usable.shape, 3), np.nan), self._problem.loss
        for number, (fold, solution) in enumerate(zip(self._settings.folds, solutions, strict=True)):
            all_scores = scores_of(self._problem.design.source, solution.coef, solution.intercept)
            held = fold[1]
            for output in np.flatnonzero(self._usable[:, number]):
                one, scores = self._targets[output], all_scores[:, output]
                losses = loss.value(scores[held], 2.0 * one.target.values[held] - 1, one.weights[held])
                figures[output, number, ::2] = self._settings.criterion.of_fold(one, scores[:, None], fold)
                figures[output, number, 1] = losses.sum() / one.weights[held].sum()
        return figures


def usable_folds(problem: Problem, folds: Sequence[Fold]) -> np.ndarray:
    """(targets, folds): where a fold holds out some of a target's rows, and trains on each of its classes."""
    target = problem.target
    live = np.broadcast_to(problem.weights.reshape(len(target), -1) > 0, target.values.shape)
    classes = [live] if target.classes is None else [live & (target.values == code) for code in (0, 1)]
    usable = np.array(
        [
            np.all([live[held].any(0), *(own[train].any(0) for own in classes)], axis=0)
            for train, held in folds
        ]
    ).T
    if not usable.any(1).all():
        raise InputError(
            f"{target.describe(int(usable.any(1).argmin()))} has too few labels for any fold to both train "
            "and validate on it; expected more. Drop that column, or fit at a fixed C."
        )
    return usable


def _fold_scores(
    block: Block, loss: Loss, thetas: list[Array], labels: Array, target: Array, held_out: Array, train: Array
) -> tuple[Array]:
    """For each fold, from one product: held-out accuracy, held-out loss and training accuracy."""
    xp, outputs, figures = namespace(labels), len(thetas[0]), []
    all_scores = block_scores(block, xp.concatenate(thetas)).reshape(len(labels), -1)
    for fold in range(len(thetas)):
        scores, shares = all_scores[:, fold * outputs : (fold + 1) * outputs], held_out[:, fold]
        predicted = scores.argmax(1) if outputs > 1 else 1 * (scores[:, 0] > 0)
        right = like(predicted == labels, shares)
        if loss.coupled:
            losses = loss.value(scores, target, shares)
        else:
            losses = loss.value(like(scores, shares), target.reshape(len(labels), -1), shares[:, None])
        figures.append(xp.stack([shares @ right, losses.sum(), train[:, fold] @ right]))
    return (xp.stack(figures),)


def _following(start: Solution, starts: list[Solution], solutions: list[Solution]) -> Solution:
    """Correct a fold's start by the mean error of the earlier folds' starts."""
    pairs = list(zip(starts, solutions, strict=True))
    coef = np.mean([after.coef - before.coef for before, after in pairs], axis=0)
    intercept = np.mean([after.intercept - before.intercept for before, after in pairs], axis=0)
    return replace(start, coef=start.coef + coef, intercept=start.intercept + intercept)

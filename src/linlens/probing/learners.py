"""A matrix made ready once, and then fitted to any labels: the real ones, halves of them, shuffled ones."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from linlens.geometry.scores import predicted_codes, scores_of
from linlens.probing.settings import Settings
from linlens.probing.splits import Split
from linlens.records.probe import Curve
from linlens.rows import Rows
from linlens.solve import Path, Task, prepare, select_c, solve
from linlens.solve.methods.least_squares import RidgeProblem
from linlens.solve.problem import LossName

# A control's score moves by far less than its interval once the objective is this near its optimum.
CONTROL_TOL = 1e-3
_GRID_SIZE = 10
# The largest values of C cost the most, so the path ends once this many in a row have only got worse.
_PATIENCE = 2
# A log loss this much lower is worth leaving the most accurate C for one that is as good within the noise.
_CLEARLY_LOWER_LOSS = 0.95


@dataclass(frozen=True, eq=False)
class Plane:
    """Weights (1 or K, d) and intercepts. `codes` lists the classes that they decide among, if any."""

    coef: np.ndarray
    intercept: np.ndarray
    codes: np.ndarray | None

    def scores(self, rows: Rows) -> np.ndarray:
        return scores_of(rows, self.coef, self.intercept)

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return scores[:, 0] if self.codes is None else self.codes[predicted_codes(scores)]

    def predict(self, rows: Rows) -> np.ndarray:
        return self.decide(self.scores(rows))


@dataclass(frozen=True, eq=False)
class Choice:
    """The path over C, each fold's weights at the best C, and a solution to start the refit from."""

    curve: Curve
    fold_coefs: list[np.ndarray]
    start: Any = None

    @property
    def C(self) -> float:
        return float(self.curve.Cs[self.curve.best])

    @property
    def validation(self) -> float:
        return float(self.curve.validation[self.curve.best])


class Classifier:
    def __init__(self, rows: Rows, loss: str) -> None:
        self.rows, self._loss, self._design = rows, cast(LossName, loss), prepare(rows, fit_intercept=True)

    def fit(
        self, values: np.ndarray, C: float, tol: float, *, among: np.ndarray | None = None, start: Any = None
    ) -> tuple[Plane, Any]:
        """The weights for the classes that occur, and the solver's own record. `among` selects rows."""
        codes, task = self._task(values, among)
        if len(codes) == 1:
            return Plane(np.zeros((1, self.rows.n_features)), np.zeros(1), codes), None
        solution = solve(self._design, task, C, tol=tol, start=start, polish=tol < CONTROL_TOL)
        return Plane(solution.coef, solution.intercept, codes), solution

    def choose(self, values: np.ndarray, folds: list[Split], settings: Settings) -> Choice:
        task = self._task(values, None)[1]
        if settings.Cs is None:
            path = select_c(self._design, task, folds, _GRID_SIZE, patience=_PATIENCE)
        else:
            path = select_c(self._design, task, folds, settings.Cs)
        best = path.best
        if self._loss == "logistic" and settings.preset is None:
            best = _best_calibrated(path, sum(len(held) for _, held in folds))
        curve = _curve(path.Cs, path.train_accuracy, path.accuracy, best)
        if best != path.best:
            path = select_c(self._design, task, folds, path.Cs[[best]])
        return Choice(curve, [solution.coef for solution in path.solutions], path.start())

    def _task(self, values: np.ndarray, among: np.ndarray | None) -> tuple[np.ndarray, Task]:
        codes, labels = np.unique(values, return_inverse=True)
        weights = np.ones(len(values)) if among is None else np.bincount(among, minlength=len(values)) * 1.0
        return codes, Task(labels=labels, n_classes=len(codes), weights=weights, loss=self._loss)


class Regressor:
    def __init__(self, rows: Rows) -> None:
        self.rows, self._problem = rows, RidgeProblem(rows)

    def fit(
        self, values: np.ndarray, C: float, tol: float, *, among: np.ndarray | None = None, start: Any = None
    ) -> tuple[Plane, Any]:
        if among is None:
            solution = self._problem.solve(values, C, tol=tol)
        else:
            solution = RidgeProblem(self.rows.select(among)).solve(values[among], C, tol=tol)
        return Plane(solution.coef, solution.intercept, None), solution

    def choose(self, values: np.ndarray, folds: list[Split], settings: Settings) -> Choice:
        grid = self._problem.grid() if settings.Cs is None else np.array(settings.Cs)
        # One variance serves all folds, since a small fold's own is too noisy to divide by.
        variance = values.var() or 1.0
        coefs, trained, validated = [], [], []
        for train, validation in folds:
            coef, intercept = RidgeProblem(self.rows.select(train)).path(values[train], grid)
            explained = 1 - (scores_of(self.rows, coef, intercept) - values[:, None]) ** 2 / variance
            coefs.append(coef)
            trained.append(explained[train].mean(axis=0))
            validated.append(explained[validation].mean(axis=0))
        best = int(np.mean(validated, axis=0).argmax())
        return Choice(_curve(grid, np.array(trained), np.array(validated), best), [W[[best]] for W in coefs])


Learner = Classifier | Regressor


def learner_for(rows: Rows, loss: str) -> Learner:
    return Regressor(rows) if loss == "squared" else Classifier(rows, loss)


def _best_calibrated(path: Path, validated: int) -> int:
    """The lowest log loss within one standard error of the best accuracy.

    Where accuracy is flat in C, its peak is luck, and may fall on a C so small that every probability is 1/K.
    """
    accuracy, loss = path.accuracy.mean(axis=0), path.loss.mean(axis=0)
    peak = min(accuracy[path.best], 1.0)
    as_good = accuracy >= peak - np.sqrt(peak * (1 - peak) / validated)
    rival = int(np.where(as_good, loss, np.inf).argmin())
    return rival if as_good[rival] and loss[rival] < _CLEARLY_LOWER_LOSS * loss[path.best] else path.best


def _curve(Cs: np.ndarray, train: np.ndarray, validation: np.ndarray, best: int) -> Curve:
    spread = validation.std(axis=0, ddof=1) if len(validation) > 1 else None
    return Curve(np.asarray(Cs), train.mean(axis=0), validation.mean(axis=0), spread, int(best))

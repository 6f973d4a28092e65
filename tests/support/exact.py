"""Objectives and optima in 80 digits, in which a product of floats and any offset below 1e40 lose nothing."""

import numpy as np
from mpmath import MPContext
from support.oracle import Reference

mp = MPContext()
mp.dps = 80
_exp, _log = np.frompyfunc(mp.exp, 1, 1), np.frompyfunc(mp.log, 1, 1)


def exactly(values):
    return np.frompyfunc(mp.mpf, 1, 1)(np.asarray(values, np.float64).astype(object))


class ExactProblem:
    """`y` has numbers for the squared loss, and otherwise classes counted from 0."""

    def __init__(self, X, y, loss, C, weights=None, fit_intercept=True):
        self.loss, self.fit_intercept, self._given = loss, fit_intercept, (X, y, loss, C, weights)
        self.A = exactly(np.column_stack([X, np.full(len(X), float(fit_intercept))]))
        self.cost = mp.mpf(C) * exactly(np.ones(len(X)) if weights is None else weights)[:, None]
        self.outputs = 1 if loss == "squared" or y.max() == 1 else y.max() + 1
        self.own = y[:, None] == (np.arange(self.outputs) if self.outputs > 1 else 1)
        self.y = exactly(y[:, None] if loss == "squared" else 2.0 * self.own - 1)

    def objective(self, coef, intercept):
        return self._objective(exactly(np.column_stack([np.atleast_2d(coef), np.atleast_1d(intercept)])))

    def optimum(self):
        """From above: to 30 digits by Newton's method, and for the hinge as near as Clarabel comes."""
        if self.loss == "hinge":
            return self._objective(self._from_clarabel())
        theta = exactly(np.zeros((self.outputs, self.A.shape[1])))
        value = self._objective(theta)
        for _ in range(200):
            step, length = self._newton_step(theta), 1
            while (lower := self._objective(theta - length * step)) > value and length > 1e-30:
                length /= 2
            if value - lower <= 1e-35 * value:
                return min(value, lower)
            theta, value = theta - length * step, lower
        raise AssertionError("the oracle did not converge")

    def _objective(self, theta):
        scores = self.A @ theta.T
        if self.loss == "squared":
            losses = (scores - self.y) ** 2
        elif self.loss != "logistic":
            losses = np.maximum(1 - self.y * scores, 0) ** (1 if self.loss == "hinge" else 2)
        elif self.outputs == 1:
            losses = _log(1 + _exp(-self.y * scores))
        else:
            losses = _log(_exp(scores - scores[self.own][:, None]).sum(1))[:, None]
        return (theta[:, :-1] ** 2).sum() / 2 + (self.cost * losses).sum()

    def _newton_step(self, theta):
        scores, (outputs, width) = self.A @ theta.T, theta.shape
        coupling = 0 * scores
        if self.loss == "squared":
            first, second = 2 * (scores - self.y), 2 + coupling
        elif self.loss == "squared_hinge":
            violation = np.maximum(1 - self.y * scores, 0)
            first, second = -2 * self.y * violation, 2 * (violation > 0) + coupling
        elif outputs == 1:
            p = 1 / (1 + _exp(-scores))
            first, second = p - self.own, p * (1 - p)
        else:
            coupling = second = _exp(scores) / _exp(scores).sum(1)[:, None]
            first = second - self.own
        penalised = np.tile(np.arange(width) < width - 1, outputs)
        spread = (coupling[:, :, None] * self.A[:, None]).reshape(len(scores), -1)
        hessian = -(spread * self.cost).T @ spread if outputs > 1 else exactly(np.zeros((width, width)))
        for k in range(outputs):
            own = slice(k * width, (k + 1) * width)
            hessian[own, own] += (self.A * self.cost * second[:, [k]]).T @ self.A
        hessian += np.diag(np.where(penalised, 1.0, 1e-40))
        gradient = ((self.cost * first).T @ self.A).ravel() + penalised * theta.ravel()
        with mp.workdps(160):
            return np.array(list(mp.lu_solve(hessian.tolist(), gradient.tolist()))).reshape(theta.shape)

    def _from_clarabel(self):
        X, y, loss, C, weights = self._given
        origin = X[0] * self.fit_intercept
        found = Reference(X - origin, y, loss, C, weights, self.fit_intercept)
        coef = exactly(found.coef_)
        return np.column_stack([coef, exactly(found.intercept_) - coef @ exactly(origin)])

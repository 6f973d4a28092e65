"""A quadratic model of one problem on its working set, and the sparse step that minimises it.

Its matrix is H, a Gram matrix for each output. Where H has several blocks, L-BFGS corrections stand in for
the coupling between them. In compact form (Byrd, Nocedal and Schnabel),

    B = H - W' inv(M) W

so the step is that of H alone for the gradient `g - W' a`, where `M a = W step`. Newton's method finds the
few numbers a, and each trial is an exact lasso on H's blocks, which keeps the zeros exact.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import TypeVar

import numpy as np

from linlens.rows.threads import parallel_map
from linlens.solve.l1.grams import CentredGram, Patch
from linlens.solve.l1.lasso import FORCING, Lasso

Result = TypeVar("Result")

_MOST_PAIRS = 10
# This share of the diagonal is added, which is more than rounding can take from an eigenvalue.
_DAMPING = {"float32": 1e-5, "float64": 1e-11}
# A column that is constant on the curved rows gets this share of its square, and at least that much.
_CONSTANT_COLUMN, _LEAST_DIAGONAL = 1e-28, 1e-200
_MOST_TRIALS = 2
# The trials end once the corrections agree with their step to this share of the model's decrease.
_AGREEMENT = 0.01
_THREADED_VALUES = 1 << 15


class QuasiNewton:
    """Its vectors hold each patch's weights and then an intercept, taken about the patches' centres."""

    def __init__(
        self,
        patches: list[Patch],
        grams: list[CentredGram],
        coupling: np.ndarray | None,
        theta: np.ndarray,
        strength: float,
        sweeps: bool,
    ) -> None:
        """`theta` has the problem's own outputs, the first of which is the first patch's."""
        self.patches, self.grams = patches, grams
        width, sizes = theta.shape[1], [len(patch.columns) + 1 for patch in patches]
        self._outputs = np.repeat([patch.output - patches[0].output for patch in patches], sizes)
        columns = np.concatenate([np.append(patch.columns, width - 1) for patch in patches])
        self._places, self._intercepts = self._outputs * width + columns, columns == width - 1
        self._center = np.concatenate([np.append(gram.center, 0) for gram in grams])
        # Where an output has several patches, each moves the intercept by its share.
        shares = np.bincount([patch.output for patch in patches])
        blocks = [
            _block(gram, shares[patch.output], strength, _DAMPING[patch.precision])
            for patch, gram in zip(patches, grams, strict=True)
        ]
        self._spans = [slice(*ends) for ends in pairwise([0, *np.cumsum(sizes).tolist()])]
        if coupling is not None:
            for span, block in zip(self._spans, blocks, strict=True):
                coupling[span, span] = block
            blocks, self._spans = [coupling], [slice(None)]
        weights = self._weights(theta)
        self._lassos = [
            Lasso(block, weights[span], patches[0].precision == "float32", sweeps)
            for span, block in zip(self._spans, blocks, strict=True)
        ]
        self._threaded = sum(block.size for block in blocks) > _THREADED_VALUES * len(blocks)
        self._pairs: list[np.ndarray] = []  # a step s, the change y of the gradient, and H s

    def learn(self, step: np.ndarray, change: np.ndarray) -> None:
        """From a step, and the change that it made to the gradient. Both are shaped like theta."""
        if len(self._lassos) == 1:
            return
        s, y = step.take(self._places), self._centred(change)
        moved = np.bincount(self._outputs, self._center * s)
        owners = self._outputs[self._intercepts]
        s[self._intercepts] = (s[self._intercepts] + moved[owners]) / np.bincount(owners)[owners]
        product = np.concatenate(
            [one.gram @ s[span] for one, span in zip(self._lassos, self._spans, strict=True)]
        )
        curvature = s @ y
        if 0 < curvature < np.inf:
            self._pairs = [*self._pairs[1 - _MOST_PAIRS :], np.array([s, y, product]) / np.sqrt(curvature)]

    def step(
        self, theta: np.ndarray, gradient: np.ndarray, thresholds: np.ndarray, forcing: float = FORCING
    ) -> np.ndarray:
        """Shaped like theta. A weight that is to be zero gets exactly minus itself."""
        problem = self._centred(gradient), self._weights(theta), thresholds.take(self._places)
        values = self._corrected(*problem) if self._pairs else self._minimiser(*problem, forcing)[0]
        step = np.bincount(self._places, values, theta.size).reshape(theta.shape)
        step[:, -1] -= np.bincount(self._outputs, self._center * values)
        return step

    def _corrected(self, gradient: np.ndarray, weights: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """The step for B."""
        S, Y, products = np.array(self._pairs).swapaxes(0, 1)
        W, crossed = np.concatenate([products, Y]), S @ Y.T
        later = np.tril(crossed, -1)
        M = np.block([[S @ products.T, later], [later.T, -np.diag(crossed.diagonal())]])
        a, trials = np.zeros(len(W)), []
        for _ in range(_MOST_TRIALS):
            step, product = self._minimiser(gradient - a @ W, weights, thresholds)
            along, squared = W @ step, step @ product
            try:
                linear = gradient @ step + thresholds @ (abs(weights + step) - abs(weights))
                trials.append((linear + (squared - along @ np.linalg.solve(M, along)) / 2, step))
                response = sum(self._each(lambda lasso, span: lasso.inverse_form(W[:, span])))
                change = np.linalg.solve(M - response, along - M @ a)
            except np.linalg.LinAlgError:
                self._pairs = []
                return self._minimiser(gradient, weights, thresholds)[0]
            if change @ response @ change <= _AGREEMENT * squared:
                break
            a += change
        return min(trials, key=lambda trial: trial[0])[1]

    def _minimiser(
        self, gradient: np.ndarray, weights: np.ndarray, thresholds: np.ndarray, forcing: float = FORCING
    ) -> tuple[np.ndarray, np.ndarray]:
        """The step for H alone, and H times it."""
        found = self._each(
            lambda one, span: one.minimiser(gradient[span], weights[span], thresholds[span], forcing)
        )
        targets, products = zip(*found, strict=True)
        return np.concatenate(targets) - weights, np.concatenate(products)

    def _each(self, function: Callable[[Lasso, slice], Result]) -> list[Result]:
        blocks = list(zip(self._lassos, self._spans, strict=True))
        return parallel_map(lambda block: function(*block), blocks, only_if=self._threaded)

    def _weights(self, theta: np.ndarray) -> np.ndarray:
        return np.where(self._intercepts, 0.0, theta.take(self._places))

    def _centred(self, gradient: np.ndarray) -> np.ndarray:
        return gradient.take(self._places) - self._center * gradient[self._outputs, -1]


def _block(gram: CentredGram, shares: int, strength: float, damping: float) -> np.ndarray:
    block = np.zeros((len(gram.center) + 1,) * 2)
    np.multiply(gram.matrix, gram.mass, out=block[:-1, :-1], dtype=np.float64)
    floor = _CONSTANT_COLUMN * gram.mass * gram.center**2
    diagonal = np.append(block.diagonal()[:-1].clip(floor) + strength, gram.mass * shares)
    np.fill_diagonal(block, diagonal.clip(_LEAST_DIAGONAL) * (1 + damping))
    return block

"""The mass that a softmax's duals move between classes, and the factors that balance it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from linlens.rows import PerRow, Rows
from linlens.rows.arrays import Array, is_tensor, to_numpy
from linlens.rows.threads import parallel_map, thread_count
from linlens.solve.losses import Softmax

# LAPACK inverts up to this many states at once, if each leaves them this often: little then cancels.
_MOST_INVERTED, _LEAST_EXIT = 64, 0.1
_FEWEST_THREADED = 200


def balancing_factors(rows: Rows, n_classes: int, duals: PerRow, labels: PerRow, cost: PerRow) -> np.ndarray:
    """At most 1 for each class's rows, after which each class takes in what it gives out."""
    (flows,) = rows.each(_flows, rows.place(np.ones(n_classes)), duals, labels, cost)
    return stationary(flows.total() if isinstance(flows, _Pending) else to_numpy(flows))


def stationary(flows: np.ndarray) -> np.ndarray:
    """A Markov chain's stationary distribution, scaled to a maximum of 1; zeros if a state has no way back.

    This is Grassmann, Taksar and Heyman's elimination, by halves so that it runs in matrix products. It
    subtracts only where that is harmless, and so keeps the relative accuracy of the smallest entries.
    """
    with np.errstate(all="ignore"):
        factors = _stationary(flows)
        return factors / factors.max() if np.isfinite(factors).all() else np.zeros(len(flows))


def _stationary(flows: np.ndarray) -> np.ndarray:
    if len(flows) == 1:
        return np.ones(1)
    half = len(flows) // 2
    onward = _times(flows[:half, half:], _stays(flows[half:, half:], flows[half:, :half].sum(1)))
    first = _stationary(flows[:half, :half] + _times(onward, flows[half:, :half]))
    return np.concatenate([first, first @ onward])


def _stays(flows: np.ndarray, exits: np.ndarray) -> np.ndarray:
    """Entry (a, b) is the time spent in b, from a, before the chain leaves these states."""
    if len(flows) == 1:
        return 1 / exits[None]
    if len(flows) <= _MOST_INVERTED:
        moves = flows - np.diag(flows.diagonal())
        if np.all(exits > _LEAST_EXIT * moves.sum(1)):  # transposed, it needs no exchange of rows
            return np.linalg.inv(np.diag(exits + moves.sum(1)) - moves.T).T
    half = len(flows) // 2
    late = _stays(flows[half:, half:], exits[half:] + flows[half:, :half].sum(1))
    onward, back = _times(flows[:half, half:], late), _times(late, flows[half:, :half])
    stays = np.empty(flows.shape)
    early = stays[:half, :half] = _stays(
        flows[:half, :half] + _times(onward, flows[half:, :half]), exits[:half] + onward @ exits[half:]
    )
    stays[:half, half:], stays[half:, :half] = _times(early, onward), _times(back, early)
    stays[half:, half:] = late + _times(stays[half:, :half], onward)
    return stays


def _times(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if len(a) < _FEWEST_THREADED:
        return a @ b
    return np.concatenate(parallel_map(lambda part: part @ b, np.array_split(a, thread_count())))


@dataclass(frozen=True)
class _Pending:
    """Rows of flows that are added up only once they outnumber the classes, since a sum costs K x K."""

    labels: list[np.ndarray]
    masses: list[np.ndarray]

    def __add__(self, other: _Pending) -> _Pending:
        return _Pending(self.labels + other.labels, self.masses + other.masses).bounded()

    def bounded(self) -> _Pending:
        classes = self.masses[0].shape[1]
        few = sum(map(len, self.labels)) <= 2 * classes
        return self if few else _Pending([np.arange(classes)], [self.total()])

    def total(self) -> np.ndarray:
        labels, masses = np.concatenate(self.labels), np.concatenate(self.masses)
        count, classes = masses.shape
        return sparse.csc_array((np.ones(count), labels, np.arange(count + 1)), (classes, count)) @ masses


def _flows(ones: Array, duals: Array, labels: Array, cost: Array) -> tuple[Array]:
    """Entry (a, b) is the mass that rows of class a put on class b."""
    others, _ = Softmax().on_other_classes(duals, ones, labels, cost)
    if is_tensor(others):
        return (others.new_zeros(len(ones), len(ones)).index_add_(0, labels, others),)
    return (_Pending([labels], [others]).bounded(),)

"""How labels relate: by their own values, by their probes' directions, and by what erasing one costs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import linalg

from linlens.data.concept import concept_matrix
from linlens.data.erasure import fit_erasure
from linlens.evaluation.learners import CONTROL_TOL
from linlens.evaluation.rare_classes import Focus
from linlens.evaluation.runs import Experiment, scored
from linlens.evaluation.samples import Sample
from linlens.evaluation.scorer import Scorer, without_threshold
from linlens.evaluation.selection import train
from linlens.evaluation.settings import Settings
from linlens.evaluation.splits import hold_out
from linlens.experiments.probe.labels import Label, with_every_class
from linlens.records.probe import ProbeResult, Scheme
from linlens.records.progress import listening, report_progress

# The weights of many classes sum to zero only as nearly as the fit was solved.
_LEAST_SINGULAR_VALUE = 1e-8


@dataclass(frozen=True, eq=False)
class Probed:
    """A label with its probe's result. `held` is the label in the test set, if there is one."""

    label: Label
    held: Label
    result: ProbeResult

    @property
    def settings(self) -> Settings:
        """Those that repeat the probe's choices on other rows."""
        protocol, settings = self.result.protocol, without_threshold(self.label.settings)
        if self.label.target.kind == "binary":
            settings = replace(settings, positive=protocol.positive)
        chosen = {"Cs": (self.result.C,), "scale": protocol.scale, "degrees": (protocol.degree,)}
        return replace(settings, tol=CONTROL_TOL, **chosen)  # type: ignore[arg-type]


def label_correlation(labels: Sequence[Label]) -> np.ndarray:
    """The first canonical correlation of each pair, on the rows that have both."""
    # Two classes are one number. Among more, dividing by the root of a class's share whitens the indicators.
    counts = [label.target.n_classes * (label.target.kind == "multiclass") for label in labels]
    widths = [count or 1 for count in counts]
    known = np.repeat(np.column_stack([label.known for label in labels]), widths, axis=1).astype(np.float64)
    values = np.zeros((len(known), len(labels)))
    for column, label, count in zip(values.T, labels, counts, strict=True):
        column[label.known] = label.target.values - (0 if count else label.target.values.mean())
    Z, indicator = concept_matrix(values, counts) * known, np.repeat(np.array(counts) > 0, widths)[:, None]
    with np.errstate(invalid="ignore", divide="ignore"):
        rows = known.T @ known
        mean, square = Z.T @ known / rows, (Z**2).T @ known / rows
        spread = np.where(indicator, square, square - mean**2)
        spread = np.where(
            spread > _LEAST_SINGULAR_VALUE * square, spread, np.where(indicator, np.inf, np.nan)
        )
        return _block_norms((Z.T @ Z / rows - mean * mean.T) / np.sqrt(spread * spread.T), widths, widths)


def angles_between(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> np.ndarray:
    """In degrees, the least between the spans of each pair of directions. NaN for one that is zero."""
    bases = [[_basis(directions) for directions in side] for side in (first, second)]
    widths = [[len(basis) for basis in side] for side in bases]
    return np.degrees(np.arccos(_block_norms(np.vstack(bases[0]) @ np.vstack(bases[1]).T, *widths)))


def halves_of(training: Sample, labels: Sequence[Label], settings: Settings) -> tuple[Sample, Sample]:
    """Two parts that share no group. The first has every class of every label."""
    split = hold_out(training.target.strata, training.groups, 0.5, settings.generator("halves"))
    return training.divided(*with_every_class(split, training, labels))


def split_half_angles(halves: tuple[Sample, Sample], probed: Sequence[Probed]) -> np.ndarray:
    """Between one label's probe on a half and another's on the other half, averaged over both ways round."""
    with listening(None):
        first, second = ([_direction(one, half) for one in probed] for half in halves)
    angles = angles_between(first, second)
    return (angles + angles.T) / 2


def interference(
    evaluation: Scheme, runs: Sequence[tuple[Sample, Sample, Sample]], probed: Sequence[Probed]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each label's score, what erasing label i costs label j, and the intervals of that.

    A run has the probes' rows, the erasers' rows and the held-out rows. On an eraser's own rows nothing
    linear is left by construction, which would say nothing of other rows.
    """
    count = len(probed)
    costs, intervals = np.full((count, count), np.nan), np.full((count, count, 2), np.nan)
    with listening(None):
        clean = [_experiment(evaluation, [(own, held) for own, _, held in runs], one) for one in probed]
    scorers = [Scorer.of(one.final.sample.target, one.settings) for one in clean]
    figures = [by.required(one.held.values, one.held.scores) for by, one in zip(scorers, clean, strict=True)]
    for erased, one in enumerate(probed):
        report_progress("Erasing", erased, count)
        parts = [one.label.of(fitting) for _, fitting, _ in runs]
        if any(len(np.unique(part.values)) < 2 for part in parts):
            continue
        with listening(None):
            pairs = []
            for part, (own, _, held) in zip(parts, runs, strict=True):
                erasure = fit_erasure(part.rows, [part.target])
                pairs.append((own.erased(erasure), held.erased(erasure)))
            for read, other in enumerate(probed):
                refitted = _experiment(evaluation, pairs, other)
                after = scorers[read].required(refitted.held.values, refitted.held.scores)
                cost = scorers[read].advantage(figures[read], after, clean[read].held.sampling)
                costs[erased, read], intervals[erased, read] = cost.value, cost.interval
    report_progress("Erasing", count, count)
    return np.array([figure.value for figure in figures]), costs, intervals


def _experiment(evaluation: Scheme, pairs: Sequence[tuple[Sample, Sample]], probed: Probed) -> Experiment:
    settings, label = probed.settings, probed.label
    runs = [
        scored(train(label.of(training), settings), probed.held.of(held))
        for training, held in pairs
        if probed.held.known[held.positions].any()
    ]
    fit = runs[-1].fit
    return Experiment(evaluation, fit.sample, runs, fit, settings, Focus.of(label.target, settings))


def _direction(probed: Probed, half: Sample) -> np.ndarray:
    if probed.label.known[half.positions].sum() < 2:
        return np.zeros((1, half.rows.n_features))
    return train(probed.label.of(half), probed.settings).direction


def _basis(directions: np.ndarray) -> np.ndarray:
    """Orthonormal rows with the same span. Many classes have only the differences of their weights."""
    directions = np.atleast_2d(directions)
    directions = directions - directions.mean(axis=0) if len(directions) > 1 else directions
    if not directions.any():
        return np.full((1, directions.shape[1]), np.nan)
    return linalg.orth(directions.T, _LEAST_SINGULAR_VALUE).T


def _block_norms(matrix: np.ndarray, heights: Sequence[int], widths: Sequence[int]) -> np.ndarray:
    """Each block's largest singular value, which here is a cosine."""
    tops, lefts = (np.cumsum([0, *sizes]) for sizes in (heights, widths))
    # For a block of one row or column, the root of the sum of squares is that value already.
    norms = np.sqrt(np.add.reduceat(np.add.reduceat(matrix**2, tops[:-1], axis=0), lefts[:-1], axis=1))
    for i, j in product(np.flatnonzero(np.diff(tops) > 1), np.flatnonzero(np.diff(lefts) > 1)):
        if np.isfinite(norms[i, j]):
            norms[i, j] = np.linalg.norm(matrix[tops[i] : tops[i + 1], lefts[j] : lefts[j + 1]], 2)
    return np.minimum(norms, 1)

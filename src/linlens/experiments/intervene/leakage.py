"""`linlens.leakage`: how much of a concept a probe still reads from rows that the eraser never saw."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from linlens.data.concept import concept_of, joint_moments
from linlens.data.erasure import Erasure, fit_erasure
from linlens.data.target import group_codes
from linlens.errors import InputError
from linlens.evaluation.samples import Sample
from linlens.evaluation.settings import checked_count
from linlens.evaluation.splits import hold_out
from linlens.experiments.probe.probe import probe_as_record
from linlens.records.experiments.erasure import Leakage, Readability
from linlens.records.progress import listening
from linlens.records.scores import ClassScores
from linlens.rows import as_rows

# The eraser gains most from rows, and the test least.
_ERASER_SHARE, _TEST_SHARE = 0.5, 0.3
# Fresh rows keep correlations of about 1 / sqrt(rows) with the concept. Only the eraser's own keep none.
_OWN_ROWS_CORRELATION = 1e-7
_PROBE_TOL = 1e-4


def leakage(eraser: Any, X: Any, y: Any, *, groups: Any = None, seed: int = 0) -> Leakage:
    """Fit a probe before and after the erasure, and score both on further rows.

    An `Eraser` that is not fitted is fitted on half of X, and stays as it is. For a fitted one, X must hold
    none of the rows that it was fitted on. y is one label. Rows that share a group stay together.
    """
    if not hasattr(type(eraser), "erasure_"):
        raise InputError(f"eraser is a {type(eraser).__name__}; expected a linlens.Eraser.")
    rows, rng = as_rows(X), np.random.default_rng(checked_count(seed, "seed", 0))
    target, *others = concept_of(y, rows.n_rows, eraser.as_classes)
    if others:
        raise InputError(f"y has {len(others) + 1} columns; expected one. Measure one label at a time.")
    fresh = Sample(rows, target, np.arange(rows.n_rows), group_codes(groups, rows.n_rows))
    if hasattr(eraser, "erasure_"):
        erasure, left = eraser.erasure_, joint_moments(eraser.view(X), [target], covariance=False)
        sizes = np.sqrt(np.outer(left.variances, np.diag(left.concept_covariance)))
        if sizes.any() and np.all(abs(left.cross) <= _OWN_ROWS_CORRELATION * sizes):
            raise InputError(
                "These are the eraser's own rows, on which a cross-validated probe scores below chance; "
                "expected rows that it never saw. Pass those, or an Eraser that is not fitted."
            )
    else:
        fresh, own = _split(fresh, _ERASER_SHARE, rng)
        erasure = fit_erasure(own.rows, [own.target], eraser.method, eraser.shrinkage)
    return leakage_of(erasure, *_split(fresh, _TEST_SHARE, rng), seed)


def leakage_of(erasure: Erasure, probe: Sample, test: Sample, seed: int) -> Leakage:
    before = readability(probe, test, seed)
    after = readability(_erased(erasure, probe), _erased(erasure, test), seed)
    lead = before.score - before.constant
    removed = min(max((before.score - after.score) / lead, 0), 1) if before.accessible and lead > 0 else None
    return Leakage(before, after, removed, len(probe), len(test))


def readability(train: Sample, test: Sample, seed: int) -> Readability:
    """A probe without its controls, whose C is chosen on one split of the training rows."""
    numeric = train.target.classes is None
    # Each sample numbers its groups from 0, and none is in both.
    test_groups = None if test.groups is None else -1 - test.groups
    with listening(None):
        result = probe_as_record(
            train.rows,
            train.values,  # as plain labels, since these rows may lack a rare class
            test=(test.rows, test.values, test_groups),
            groups=train.groups,
            loss="squared" if numeric else "logistic",
            as_classes=not numeric,
            seed=seed,
            folds=1,
            controls=False,
            inspect=False,
            tol=_PROBE_TOL,
        )
    scores, accessible = result.test, result.verdict.code != "no_evidence"
    if not isinstance(scores, ClassScores):
        return Readability("r2", scores.r2, scores.interval, 0.0, accessible)
    if scores.unbalanced and scores.auroc is not None:
        return Readability("auroc", scores.auroc, scores.intervals["auroc"], 0.5, accessible)
    constant = float(np.mean(test.values == np.bincount(train.values).argmax()))
    return Readability("accuracy", scores.accuracy, scores.interval, constant, accessible)


def _erased(erasure: Erasure, sample: Sample) -> Sample:
    """`take` copies rows that are few, which a probe then need not erase in every pass."""
    return replace(sample, rows=erasure.view(sample.rows)).take(np.arange(len(sample)))


def _split(sample: Sample, share: float, rng: np.random.Generator) -> tuple[Sample, Sample]:
    kept, held = hold_out(sample.target.strata, sample.groups, share, rng)
    if len(held) < 2:
        raise InputError(
            "There are too few rows or groups to give the eraser, the probe and the test their own. Add some."
        )
    return sample.take(kept), sample.take(held)

"""`linlens.leakage`: how much of a concept a probe still reads from rows that the eraser never saw."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from linlens.data.columns import require_same_index
from linlens.data.concept import concept_of, joint_moments
from linlens.data.erasure import Erasure, fit_erasure
from linlens.data.target import class_target
from linlens.errors import InputError
from linlens.evaluation.evaluate import evaluate
from linlens.evaluation.examples import examples_of
from linlens.evaluation.independence import related
from linlens.evaluation.inputs import matching_target
from linlens.evaluation.runs import run_experiment
from linlens.evaluation.samples import Sample
from linlens.evaluation.settings import checked_count, checked_settings
from linlens.evaluation.splits import split
from linlens.records.erasure import Leakage, Readability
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
    none of the rows that it was fitted on. y is one label. Copies and groups stay together.
    """
    if not hasattr(type(eraser), "erasure_"):
        raise InputError(f"eraser is a {type(eraser).__name__}; expected a linlens.Eraser.")
    require_same_index(X, y=y, groups=groups)
    rows, rng = as_rows(X), np.random.default_rng(checked_count(seed, "seed", 0))
    target, *others = concept_of(y, rows.n_rows, eraser.as_classes)
    if others:
        raise InputError(f"y has {len(others) + 1} columns; expected one. Measure one label at a time.")
    (fresh,) = related([Sample.of(examples_of(target, groups), rows)], [rows])
    if hasattr(eraser, "erasure_"):
        erasure, left = eraser.erasure_, joint_moments(eraser.view(X), [target], covariance=False)
        sizes = np.sqrt(np.outer(left.variances, np.diag(left.concept_covariance)))
        if sizes.any() and np.all(abs(left.cross) <= _OWN_ROWS_CORRELATION * sizes):
            raise InputError(
                "These are the eraser's own rows, on which a cross-validated probe scores below chance; "
                "expected rows that it never saw. Pass those, or an Eraser that is not fitted."
            )
    else:
        fresh, own = map(fresh.take, split(fresh, _ERASER_SHARE, rng))
        erasure = fit_erasure(own.rows, [own.target], eraser.method, eraser.shrinkage)
    probe, test = map(fresh.take, split(fresh, _TEST_SHARE, rng))
    return leakage_of(erasure, probe, test, seed)


def leakage_of(erasure: Erasure, probe: Sample, test: Sample, seed: int) -> Leakage:
    before = readability(probe, test, seed)
    after = readability(probe.erased(erasure), test.erased(erasure), seed)
    lead = before.score - before.constant
    removed = min(max((before.score - after.score) / lead, 0), 1) if before.accessible and lead > 0 else None
    return Leakage(before, after, removed, len(probe), len(test))


def readability(train: Sample, test: Sample, seed: int) -> Readability:
    """A probe without its controls, whose C is chosen on one split of the training rows."""
    loss = "squared" if train.target.classes is None else "logistic"
    if loss == "logistic":  # coded anew, since these rows may lack a rare class
        train = replace(train, target=class_target(train.values, len(train)))
        test = replace(test, target=matching_target(test.values, len(test), train.target, "The test rows' y"))
    settings = checked_settings(loss=loss, folds=1, test_size=None, tol=_PROBE_TOL, seed=seed)
    with listening(None):
        result = evaluate(run_experiment(train, test, settings).held)
    scores, accessible = result.test, result.verdict.is_claim
    if not isinstance(scores, ClassScores):
        return Readability("r2", scores.r2, scores.interval, 0.0, accessible)
    if scores.unbalanced and scores.auroc is not None:
        return Readability("auroc", scores.auroc, scores.intervals["auroc"], 0.5, accessible)
    return Readability("accuracy", scores.accuracy, scores.interval, result.constant.score, accessible)

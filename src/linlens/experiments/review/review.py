"""`review`: which labels are wrong, and which rows decide?"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from linlens.data.feature_map import FeatureMap
from linlens.errors import InputError
from linlens.evaluation.encoding import encoded
from linlens.evaluation.inputs import checked_inputs
from linlens.evaluation.selection import scalings_to_try
from linlens.evaluation.settings import checked_settings
from linlens.evaluation.splits import units_per_stratum
from linlens.experiments.review.assessment import assessed
from linlens.experiments.review.choice import choose
from linlens.experiments.review.deciding_rows import Training
from linlens.experiments.review.left_out import left_out
from linlens.fitting.options import FitOptions
from linlens.fitting.training import model_of
from linlens.records.review import Review
from linlens.rows import require_finite
from linlens.rows.threads import own_threads
from linlens.solve import prepare, solve, state_problem


def review(
    X: Any,
    y: Any,
    *,
    encoder: Any = None,
    layer: int | str | None = None,
    groups: Any = None,
    independent_rows: bool = False,
    texts: Sequence[str] | None = None,
    seed: int = 0,
    C: float | Sequence[float] | None = None,
    scale: str = "auto",
    pool: str | int | None = None,
    mask: Any = None,
    as_classes: bool = False,
    tol: float = 1e-6,
    device: Any = None,
) -> Review:
    """Score each row as if it had been left out of one certified logistic fit, and judge its label by that.

    Parameters
    ----------
    X, y
        Features `[rows, features]`, or `[rows, tokens, features]` with `pool` and `mask`; and classes.
    encoder, layer
        As in `probe`, but only one: X is then raw inputs.
    groups
        Rows that share a value are left out together. So are the copies of a row, without being named.
    independent_rows
        As in `probe`: equal rows are separate observations, and may vouch for each other.
    texts
        What the report and `influence_on` call the rows.
    seed
        For the sample that chooses C.
    C, scale
        As in `probe`. They are chosen by the left-out scores of a sample, unless each is given one value.
    as_classes
        Take many distinct numbers for classes.
    """
    result = review_quietly(**locals())
    if not result.certificate.converged:
        from sklearn.exceptions import ConvergenceWarning

        warnings.warn(result.findings[0].message, ConvergenceWarning, stacklevel=2)
    return result


def review_quietly(X: Any, y: Any, **given: Any) -> Review:
    """`review` with no warning. A `source` is the `Dataset` that numbers the rows."""
    arguments, encoder = (review.__kwdefaults__ or {}) | given, None
    if arguments["encoder"] is not None:
        features = encoded(arguments["encoder"], X, y, arguments)
        X, y, arguments, encoder = features.X, features.y, features.arguments, features.encoder
    settings = checked_settings(**arguments)
    inputs = checked_inputs(X, y, arguments, settings)
    data, target = inputs.data, inputs.data.target
    require_finite(data.rows, columns=inputs.feature_names)
    with own_threads():
        data = inputs.with_copies(settings).data
        blocks = np.arange(len(data)) if data.groups is None else data.groups
        _require_rows_to_compare(target.values, blocks)
        scale, C = choose(replace(data, groups=blocks), scalings_to_try(data.rows, settings), settings)
        feature_map = FeatureMap.fit(data.rows, scale=scale, pool=settings.pool)
        rows = feature_map.view(data.rows)
        problem = state_problem(prepare(rows), target, "logistic", C, np.ones(len(data)))
        # The preconditioner is as large as all that follows.
        solution = replace(solve(problem, tol=settings.tol), curvature=None)
        found = left_out(problem, solution, blocks, settings.generator("folds"))
        model = model_of(solution, target, FitOptions("logistic", C, tol=settings.tol))
        model = replace(model, feature_map=feature_map, feature_names=inputs.feature_names)
        training = Training(model, rows, data, C, found.scores, encoder)
        return assessed(training, found, blocks, settings)


def _require_rows_to_compare(codes: np.ndarray, blocks: np.ndarray) -> None:
    if np.count_nonzero(units_per_stratum(codes, blocks) > 1) < 2:
        raise InputError(
            f"The {len(codes):,} rows are {len(np.unique(blocks)):,} once each group, and each row with its "
            "copies, counts as one; expected two classes with at least two each, since a label is judged by "
            "the other rows of its class. Check the label column and the groups."
        )

"""`linlens fit`: one model at one value of C, with a certificate for each of its targets."""

from __future__ import annotations

import argparse
from dataclasses import replace
from typing import Any

import numpy as np

from linlens.cli import data as reading
from linlens.cli import encoding, output
from linlens.cli.inputs import read_inputs
from linlens.cli.labels import class_weight_of, without_rare_tags
from linlens.data.expansion import warn_of_raw_powers
from linlens.data.feature_map import FeatureMap
from linlens.data.many_targets import one_hot_note
from linlens.data.row_weights import row_weights
from linlens.errors import InputError
from linlens.fitting.fitted_model import FittedModel
from linlens.fitting.options import FitOptions
from linlens.fitting.training import checked_problem, model_of, shortfall_of
from linlens.geometry.scores import scores_of
from linlens.records.dataset import Dataset
from linlens.records.fit import FitResult, TargetFit
from linlens.rows import as_rows
from linlens.solve import Problem, solve

# The names of a wider expansion would outweigh the weights.
_MOST_NAMES = 100_000


def run(args: argparse.Namespace) -> int:
    reading.check_outputs(args)
    is_default, args.C = args.C is None, 1.0 if args.C is None else args.C
    if not args.C > 0:
        raise InputError(f"-C is {args.C:g}; expected a positive number, or inf. Try -C 1.")
    if args.loss == "squared" and (args.class_weight or args.reduction == "mean"):
        flag = "--class-weight" if args.class_weight else "--reduction mean"
        raise InputError(f"{flag} is for classifiers, and --loss is squared. Leave it out, or use --weights.")
    read = read_inputs if encoding.is_asked(args) else reading.read_data
    data = read(args, need_labels=True, keep=[args.weights] if args.weights else [])
    data = data if args.loss == "squared" else without_rare_tags(data, fewest=1)
    weights = data.extras[args.weights] if args.weights else None
    X, recipe = encoding.features_of(data, args)
    model, problem = _fitted(X, data, weights, args)
    output.show(_result(model, _on_training_rows(model, problem, data.y, weights), data, args), args)
    if is_default:
        output.note(
            "C = 1 is the default, and was not chosen for this data. On few or short rows it makes the "
            "scores far smaller than they should be. linlens probe chooses C, and its -o saves the model too."
        )
    if args.output:
        output.write_model(model, args.output, data, recipe)
    return 0 if model.certificate.converged else 1


def _fitted(X: Any, data: Dataset, weights: Any, args: argparse.Namespace) -> tuple[FittedModel, Problem]:
    """X is pooled already."""
    given = {name: value for name in ("tol", "max_iter") if (value := getattr(args, name)) is not None}
    given |= {"class_weight": class_weight_of(args, data), "l1_ratio": args.l1_ratio}
    options = FitOptions(args.loss.replace("-", "_"), args.C, args.reduction, not args.no_intercept, **given)
    rows = as_rows(X)
    shares = row_weights(weights, rows.n_rows)
    feature_map = FeatureMap.fit(rows, scale=args.scale, degree=args.degree, pool=args.pool, weights=shares)
    warn_of_raw_powers(rows, args.scale, args.degree, None)
    view = feature_map.training_view(rows)
    problem = checked_problem(view, data.y, weights, options, target_names=data.target_names)
    if note := one_hot_note(problem.target):
        output.note(note)
    solution = solve(problem, tol=options.tol, max_iter=options.max_iter)
    model = model_of(solution, problem.target, options, view)
    if not model.certificate.converged:
        output.warning(shortfall_of(model, problem.target, options))
    return model if feature_map.is_identity else replace(model, feature_map=feature_map), problem


def _on_training_rows(model: FittedModel, problem: Problem, y: Any, weights: Any) -> dict[str, Any]:
    """The fields of the result that say how well the model fits."""
    target, numeric = problem.target, model.classes is None
    scores = scores_of(problem.design.source, model.coef, model.intercept)
    found: dict[str, Any] = {"training_accuracy": None if numeric else model.accuracy(scores, y, weights)}
    if not (numeric or target.many):
        return found
    each = model.target_scores(scores, np.reshape(y, scores.shape), weights)
    if target.many:
        names = target.target_names or map(str, range(target.outputs))
        rows = np.full(target.outputs, len(target)) if target.known is None else target.known.sum(0)
        found["targets"] = tuple(map(TargetFit, names, rows.tolist(), model.certificates, each.tolist()))
    return found | {"training_r2": float(each.mean()) if numeric else None}


def _result(model: FittedModel, fit: dict[str, Any], data: Dataset, args: argparse.Namespace) -> FitResult:
    names, support = data.feature_names, model.details.get("support_")
    if model.feature_map is not None and args.degree > 1:
        names = model.feature_map.names(names) if model.coef.shape[1] <= _MOST_NAMES else None
    return FitResult(
        rows=len(data),
        features=model.n_features,
        **{name: getattr(args, name) for name in ("loss", "C", "reduction", "scale", "degree", "pool")},
        **{name: getattr(model, name) for name in ("classes", "coef", "intercept", "certificate", "steps")},
        **fit,
        support_vectors=None if support is None else len(support),
        feature_names=names,
        notes=data.notes,
        l1_ratio=args.l1_ratio,
    )

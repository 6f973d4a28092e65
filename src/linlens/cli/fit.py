"""`linlens fit`: one classifier at one value of C, with its certificate."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from linlens.cli import data as reading
from linlens.cli import output
from linlens.errors import InputError

if TYPE_CHECKING:
    from linlens.records.dataset import Dataset
    from linlens.records.fit import FitResult

# The names of a wider expansion would outweigh the weights.
_MOST_NAMES = 100_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    reading.add_data_arguments(parser)
    add = parser.add_argument_group("what to fit").add_argument
    add(
        "--loss",
        choices=("logistic", "hinge", "squared-hinge"),
        default="logistic",
        help="(default logistic)",
    )
    add(
        "-C",
        "--C",
        type=float,
        default=1.0,
        metavar="VALUE",
        help="the loss's weight (default 1); inf: no penalty, or the hard margin",
    )
    add(
        "--scale",
        choices=("none", "standard", "unit"),
        default="none",
        help="standardise each feature, or give rows length 1 (default none)",
    )
    add("--degree", type=int, default=1, metavar="N", help="add the monomials up to this degree")
    add(
        "--reduction",
        choices=("sum", "mean"),
        default="sum",
        help="whether C weighs the summed or the mean loss",
    )
    add("--weights", metavar="COL", help="the column or array with a weight for each row")
    add("--class-weight", choices=("balanced",), help="give every class the same total weight")
    add("--no-intercept", action="store_true", help="keep the boundary through the origin")
    add("--tol", type=float, metavar="GAP", help="the relative duality gap to prove (default 1e-6)")
    add("--max-iter", type=int, metavar="N", help="the most solver steps")
    reading.add_compute_arguments(parser)
    parser.add_argument("-o", "--output", metavar="MODEL", help="save the model, for linlens predict")


def run(args: argparse.Namespace) -> int:
    reading.check_outputs([args.output], [args.data, args.labels])
    if not args.C > 0:
        raise InputError(f"-C is {args.C:g}; expected a positive number, or inf. Try -C 1.")
    data = reading.read_data(args, need_labels=True, keep=[args.weights] if args.weights else None)
    X = reading.features_of(data, args)
    weights = data.extras[args.weights] if args.weights else None
    model = _model(args).fit(X, data.y, sample_weight=weights)
    result = _result(model, X, data, weights, args)
    output.show(result, as_json=args.json)
    if args.output:
        from linlens.estimators.persistence import save

        save(model, args.output, dataset=data)
        output.note(f"wrote the model to {args.output}")
    return 0 if result.certificate.converged else 1


def _model(args: argparse.Namespace) -> Any:
    from linlens.estimators.classifiers import classifier_for
    from linlens.estimators.model import LinearModel

    options = {name: getattr(args, name) for name in ("reduction", "class_weight", "tol", "max_iter")}
    options = {name: value for name, value in options.items() if value is not None}
    options["fit_intercept"] = not args.no_intercept
    estimator = classifier_for(args.loss.replace("-", "_"), args.C, **options)
    if args.scale == "none" and args.degree == 1:
        return estimator
    return LinearModel(estimator, scale=args.scale, degree=args.degree)


def _result(model: Any, X: Any, data: Dataset, weights: Any, args: argparse.Namespace) -> FitResult:
    import numpy as np

    from linlens.records.fit import FitResult

    names = data.feature_names
    if args.degree > 1:
        names = model.feature_map_.names(names) if model.coef_.shape[1] <= _MOST_NAMES else None
    return FitResult(
        rows=len(data),
        features=model.n_features_in_,
        classes=model.classes_,
        **{name: getattr(args, name) for name in ("loss", "C", "reduction", "scale", "degree", "pool")},
        coef=model.coef_,
        intercept=model.intercept_,
        certificate=model.certificate_,
        steps=int(np.max(model.n_iter_)),
        training_accuracy=model.score(X, data.y, weights),
        support_vectors=len(model.support_) if hasattr(model, "support_") else None,
        feature_names=names,
        notes=data.notes,
    )

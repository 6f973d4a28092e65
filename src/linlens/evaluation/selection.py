"""Choose the scaling, the degree and C, and fit. Nothing here is ever given a held-out row."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linlens.data.feature_map import FeatureMap, standard_scaling
from linlens.errors import InputError
from linlens.evaluation.learners import Choice, Learner, criterion_of
from linlens.evaluation.left_out import cut_of, fold_fits, scope_of
from linlens.evaluation.rare_classes import Cut, distinct_negatives
from linlens.evaluation.samples import Sample
from linlens.evaluation.settings import Settings
from linlens.evaluation.splits import Split, hold_out, split_folds
from linlens.fitting.abstention import Scope
from linlens.fitting.fitted_model import FittedModel
from linlens.records.probe import Candidate
from linlens.rows import Rows
from linlens.rows.views.affine import moments
from linlens.rows.views.used_columns import used_columns
from linlens.solve import Criterion, Problem, Solution
from linlens.solve.criterion import TIE

_FOLDS = 5
# With more training rows than this, one validation fifth is as sharp as five folds of a small set.
_MOST_ROWS_FOLDED = 20_000
_VALIDATION_SHARE = 0.2
_DINOV2_VALIDATION_SHARE = 0.1
# C multiplies a sum, so its best value hardly moves with the number of rows, and a sample can choose it.
_MOST_ROWS_CHOOSING = 200_000
# Within this factor of the median deviation, standardising changes too little to be worth a second path.
_EVEN_SCALES = 10.0


@dataclass(frozen=True, eq=False)
class Fit:
    """A probe fitted to `sample`. `learner` and `model` take mapped rows. `selection` says how C was set.

    `model` has no threshold and always answers. `head` adds the `cut` and the `scope`, if there are any.
    """

    sample: Sample
    feature_map: FeatureMap
    learner: Learner
    C: float
    model: FittedModel
    choice: Choice | None
    candidates: tuple[Candidate, ...]
    selection: str
    cut: Cut | None = None
    scope: Scope | None = None

    @property
    def head(self) -> FittedModel:
        cut: dict[str, Any] = {}
        if self.cut is not None:
            cut = {"threshold": self.cut.threshold, "false_positive_rate": self.cut.rate}
        return replace(self.model, scope=self.scope, **cut)

    @property
    def direction(self) -> np.ndarray:
        """The weights of a probe of degree 1, in the units of the raw features."""
        return self.model.coef / (1.0 if self.feature_map.spread is None else self.feature_map.spread)

    def repeating(self, settings: Settings) -> Settings:
        """The settings that make this fit's choices again, on other rows."""
        return replace(
            settings, Cs=(self.C,), scale=self.feature_map.scale, degrees=(self.feature_map.degree,)
        )

    def mapped(self, rows: Rows) -> Rows:
        return self.feature_map.view(rows)

    def for_user(self, feature_names: list[str] | None, positive: int | None) -> FittedModel:
        """The model of the raw features and the labels as given, with rows counted in all of X."""
        details = dict(self.model.details)
        if "support_" in details:
            details["support_"] = self.sample.positions[details["support_"]]
        raw: dict[str, Any] = {"feature_map": self.feature_map, "feature_names": feature_names}
        if self.cut is not None or (positive == 0 and self.sample.target.kind == "binary"):
            raw["positive"] = positive
        if isinstance(by_code := self.model.parameters.get("class_weight"), dict):
            by_label = {self.sample.target.names[code]: weight for code, weight in by_code.items()}
            raw["parameters"] = {**self.model.parameters, "class_weight": by_label}
        return replace(self.head, classes=self.sample.target.classes, details=details, **raw)


def train(sample: Sample, settings: Settings, start: Solution | None = None) -> Fit:
    """`start` is for a fit at one C."""
    if settings.false_positive_rate is None and settings.abstain is None:
        return _train(sample, settings, start)
    if settings.false_positive_rate is not None:
        distinct_negatives(sample, settings)  # refused before any work is done
    fit = _train(sample, settings, start)
    folds = list(fold_fits(fit, settings))
    cut = None if settings.false_positive_rate is None else cut_of(fit, folds, settings)
    return replace(fit, cut=cut, scope=scope_of(fit, folds, settings.abstain) if settings.abstain else None)


def _train(sample: Sample, settings: Settings, start: Solution | None) -> Fit:
    choosing = _choosing_rows(sample, settings)
    scales = scalings_to_try(choosing.rows, settings)
    options = [(scale, degree) for degree in settings.degrees for scale in scales]
    if len(options) == 1 and settings.Cs is not None and len(settings.Cs) == 1:
        feature_map, learner = _prepare(sample, *options[0], settings)
        model = learner.fit(sample.values, settings.Cs[0], settings.tol, start=start)
        return Fit(sample, feature_map, learner, settings.Cs[0], model, None, (), settings.fixed_how)

    folds, criterion = _folds(choosing, settings), criterion_of(choosing.target, settings)
    choices: list[Choice] = []
    # The widest goes first, so that a degree too large to fit is refused before any work is done.
    for option in reversed(options):
        feature_map, learner = _prepare(choosing, *option, settings)
        choices.insert(0, learner.choose(choosing.values, folds, settings, criterion))
    degrees = np.array([degree for _, degree in options])
    best = _simplest_of_the_best(choices, degrees, learner.problem(choosing.values), folds, criterion)
    if choosing is not sample or best:
        feature_map, learner = _prepare(sample, *options[best], settings)
    choice = choices[best]
    start = choice.start if choosing is sample else None
    model = learner.fit(sample.values, choice.C, settings.tol, start=start)
    candidates = tuple(
        Candidate(*option, one.fold_coefs[0].shape[1], one.C, one.train, one.validation, one is choice)
        for option, one in zip(options, choices, strict=True)
    )
    selection = _describe(options, folds, len(choosing) if choosing is not sample else None)
    return Fit(sample, feature_map, learner, choice.C, model, choice, candidates, selection)


def _prepare(sample: Sample, scale: str, degree: int, settings: Settings) -> tuple[FeatureMap, Learner]:
    feature_map = FeatureMap.fit(sample.rows, scale=scale, degree=degree, pool=settings.pool)
    return feature_map, Learner.of(feature_map.training_view(sample.rows), sample.target, settings)


def _choosing_rows(sample: Sample, settings: Settings) -> Sample:
    if len(sample) <= 2 * _MOST_ROWS_CHOOSING or settings.preset or settings.folds:
        return sample
    left_out = 1 - _MOST_ROWS_CHOOSING / len(sample)
    return sample.take(hold_out(sample.target.strata, None, left_out, settings.generator("choosing"))[0])


def scalings_to_try(rows: Rows, settings: Settings) -> tuple[str, ...]:
    if settings.scale != "auto":
        return (settings.scale,)
    if settings.degrees != (1,):
        return ("standard",)
    # Standardising gives a deviation of 1 to every coordinate but the dead ones, which do not count.
    rows, _ = used_columns(rows) or (rows, None)
    deviation = moments(rows).deviation
    live = deviation[np.isclose(deviation, standard_scaling(rows)[1], rtol=0.01, atol=0)]
    # In the same units, a sparse feature that occurs once spreads sqrt(rows) times less than a common one.
    tolerated = _EVEN_SCALES * (math.sqrt(rows.n_rows) if rows.is_sparse else 1)
    uneven = len(live) and np.abs(np.log(live / np.median(live))).max() > math.log(tolerated)
    return ("none", "standard") if uneven else ("none",)


def _folds(sample: Sample, settings: Settings) -> list[Split]:
    strata, rng = sample.target.strata, settings.generator("folds")
    count = settings.folds or (_FOLDS if len(sample) <= _MOST_ROWS_FOLDED else 1)
    if settings.preset == "dinov2" or count == 1:
        share = _DINOV2_VALIDATION_SHARE if settings.preset else _VALIDATION_SHARE
        split = hold_out(strata, sample.groups, share, rng)
        if len(split[1]):
            return [split]
        count = _FOLDS
    folds = split_folds(sample, count, rng)
    if not folds:
        raise InputError(
            f"The {len(sample):,} training rows leave none to validate on; expected more "
            f"{sample.unit}s of each class. Add some, hold fewer out, or fix C, scale and degree."
        )
    return folds


def _simplest_of_the_best(
    choices: list[Choice], degrees: np.ndarray, problem: Problem, folds: list[Split], criterion: Criterion
) -> int:
    """The lowest degree that comes within one standard error of the best; among scalings, just the best.

    Among classes, as for C, a near tie never goes against a clearly lower loss.
    """
    merit, loss = np.array([(one.merit, one.loss) for one in choices]).T
    if problem.loss.numeric:
        best = int(merit.argmax())
        # The variance of one row's squared error, were errors normal.
        variance = 2 * max(1 - merit[best], 0.0) ** 2
        as_good = merit >= merit[best] - math.sqrt(variance / sum(len(held) for _, held in folds))
    else:
        best = criterion.choose(problem, folds, merit, loss)
        as_good = criterion.contenders(problem, folds, merit)
        ahead = merit[best] + np.array([2 * TIE, 0])
        as_good &= [criterion.choose(problem, folds, ahead, np.array([own, loss[best]])) == 0 for own in loss]
    return int(next(iter(np.flatnonzero(as_good & (degrees < degrees[best]))), best))


def _describe(options: list[tuple[str, int]], folds: list[Split], sampled: int | None) -> str:
    what = "C was"
    if len(options) > 1:
        what = "C and the scaling were" if options[0][1] == options[-1][1] else "C and the degree were"
    how = f"by {len(folds)}-fold cross-validation on"
    if len(folds) == 1:
        how = f"on {len(folds[0][1]):,} validation rows from"
    return f"{what} chosen {how} {'' if sampled is None else f'a sample of {sampled:,} of '}the training rows"

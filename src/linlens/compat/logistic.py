"""Logistic regression, at one C or along a cross-validated grid."""

from __future__ import annotations

import copy
import inspect
import warnings
from numbers import Integral
from typing import Any, NoReturn, Self

import numpy as np
from sklearn import get_config, linear_model
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import process_routing

from linlens.compat.arguments import checked_classes, limits, require_honoured, setting, with_constant
from linlens.data.row_weights import row_weights, weighted_classes
from linlens.data.target import class_target
from linlens.errors import InputError
from linlens.estimators import classifiers

_SHARED = ("class_weight", "fit_intercept", "intercept_scaling", "penalty")
_OF_THE_SEARCH = ("Cs", "alphas", "cv", "l1_ratios", "refit", "scoring", "use_legacy_attributes")
_NAMED_RATIOS = {"l1": 1.0, "l2": 0.0, None: 0.0}


def _inverse(values: Any) -> Any:
    with np.errstate(divide="ignore"):
        return 1 / np.asarray(values, float)


class _Certified:
    solver: str
    fit_intercept: bool

    def set_callbacks(self, *callbacks: Any) -> NoReturn:
        raise InputError("linlens's solvers call no callbacks. Use scikit-learn's own class to watch a fit.")

    def _solver(self, **options: Any) -> classifiers.LogisticRegression:
        free = self.fit_intercept and self.solver != "liblinear"
        return classifiers.LogisticRegression(fit_intercept=free, warm_start=True, **limits(self), **options)

    def _solve(self, solver: Any, X: Any, y: np.ndarray, sample_weight: Any) -> tuple[np.ndarray, np.ndarray]:
        """The weights and the intercepts."""
        if self.solver == "liblinear" and len(np.unique(y)) > 2:
            raise InputError(
                "The 'liblinear' solver does not support multiclass classification; expected two classes. "
                "Choose any other solver for the multinomial model, or wrap this in OneVsRestClassifier."
            )
        if solver.fit_intercept == self.fit_intercept:
            solver.fit(X, y, sample_weight)
            return solver.coef_, solver.intercept_
        scaling = setting(self, "intercept_scaling", 1.0)
        solver.fit(with_constant(X, scaling), y, sample_weight)
        return solver.coef_[:, :-1], solver.coef_[:, -1] * scaling

    def _ratio(self, given: float | None) -> float:
        penalty = getattr(self, "penalty", "deprecated")
        if penalty == "elasticnet" and given is None:
            raise InputError("l1_ratio must be specified when penalty is elasticnet; expected 0 to 1.")
        ratio = _NAMED_RATIOS.get(penalty, given or 0.0)
        if given and given != ratio:
            message = f"l1_ratio parameter is only used when penalty is 'elasticnet'. Got (penalty={penalty})"
            warnings.warn(message, stacklevel=3)
        return ratio


class LogisticRegression(_Certified, linear_model.LogisticRegression):
    """scikit-learn's, certified. `solver="liblinear"` penalises the intercept, as it does there."""

    _last: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        require_honoured(self, *_SHARED, "C", "alpha", "l1_ratio", "warm_start")
        X, y = checked_classes(self, X, y)
        given = setting(self, "C") or float(_inverse(setting(self, "alpha", 1.0)))
        C = np.inf if getattr(self, "penalty", "") is None else given
        if C != given != 1:
            warnings.warn("Setting penalty=None will ignore the C and l1_ratio parameters", stacklevel=2)
        ratio = self._ratio(setting(self, "l1_ratio")) if np.isfinite(C) else 0.0
        solver = self._solver(C=C, l1_ratio=ratio, class_weight=self.class_weight)
        if self.warm_start and hasattr(self, "_last"):
            solver = self._last.set_params(**solver.get_params())
        self.coef_, self.intercept_ = self._solve(solver, X, y, sample_weight)
        self.classes_, self.n_iter_, self.certificate_ = solver.classes_, solver.n_iter_, solver.certificate_
        self._last = solver
        return self


class LogisticRegressionCV(_Certified, linear_model.LogisticRegressionCV):
    """scikit-learn's, with its grid and its rule for ties. Without `refit` there is no `certificate_`."""

    # Their shapes depend on `use_legacy_attributes`.
    coefs_paths_: Any
    scores_: Any
    l1_ratio_: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        require_honoured(self, *_SHARED, *_OF_THE_SEARCH)
        X, y = checked_classes(self, X, y)
        listed = self.l1_ratios is not None and not isinstance(self.l1_ratios, str)
        ratios = np.array([self._ratio(given) for given in (self.l1_ratios if listed else [None])])
        Cs = self._grid()
        if not (len(ratios) and len(Cs)):
            raise InputError("Cs or l1_ratios is empty; expected at least one value in each.")
        sample_weight = None if sample_weight is None else row_weights(sample_weight, len(y))
        for_splitter, for_scorer = self._routed(sample_weight, params)
        folds = list(check_cv(self.cv, y, classifier=True).split(X, y, **for_splitter))
        self.classes_, weights = np.unique(y), self._weights(y, sample_weight)

        walks = [[self._walk(X, y, weights, fold, ratio, for_scorer) for ratio in ratios] for fold in folds]
        # Each is (folds, ratios, Cs, ...).
        paths, scores, steps = (
            np.array([[walk[part] for walk in row] for row in walks]) for part in range(3)
        )
        # The first of the best in the order of Cs, as in scikit-learn.
        by_c = scores.swapaxes(1, 2).reshape(len(folds), -1)
        best_c, best_ratio = np.divmod(by_c.sum(0).argmax() if self.refit else by_c.argmax(1), len(ratios))
        C, ratio = float(np.mean(Cs[best_c])), float(np.mean(ratios[best_ratio]))
        if setting(self, "Cs") is None:  # without a refit, the folds' choices are averaged as they were given
            C = float(_inverse(np.mean(_inverse(Cs[best_c]))))
        self.__dict__.pop("certificate_", None)
        if self.refit:
            solver = self._solver(C=C, l1_ratio=ratio if np.isfinite(C) else 0.0)
            self.coef_, self.intercept_ = self._solve(solver, X, y, weights)
            self.certificate_ = solver.certificate_
        else:
            mean = paths[np.arange(len(folds)), best_ratio, best_c].mean(0)
            self.coef_, self.intercept_ = mean[:, :-1], mean[:, -1]

        self.l1_ratios_ = ratios if listed else np.array([None])
        self.l1_ratio_, self.scores_, self.n_iter_ = ratio, scores, steps
        self.coefs_paths_ = paths if self.fit_intercept else paths[..., :-1]
        has_alphas = hasattr(self, "alphas")
        if legacy := setting(self, "use_legacy_attributes", not has_alphas):
            self._to_legacy_attributes(listed)
        chosen = np.full(len(self.coef_), C) if legacy else C
        for name, value in {"C_": chosen, "Cs_": Cs}.items():
            # Once deprecated, an attribute is a property that reads a private one.
            setattr(self, f"_{name}" if hasattr(type(self), name) else name, value)
        if has_alphas:
            self.alpha_, self.alphas_ = _inverse(chosen), _inverse(Cs)
        return self

    def _grid(self) -> np.ndarray:
        """The values of C, which scikit-learn 1.10 takes as `alphas = 1 / Cs`."""
        Cs = setting(self, "Cs")
        if isinstance(given := self.alphas if Cs is None else Cs, Integral):
            return np.logspace(-4, 4, int(given))
        return _inverse(given) if Cs is None else np.array(given, float)

    def _scorer(self) -> Any:
        """As in scikit-learn, a metric is told every class, and that the second of two is positive."""
        scorer = get_scorer("accuracy" if self.scoring in (None, "warn") else self.scoring)
        takes = inspect.signature(scorer._score_func).parameters if hasattr(scorer, "_score_func") else ()
        if "labels" in takes:
            positive = (
                {"pos_label": self.classes_[1]} if len(self.classes_) == 2 and "pos_label" in takes else {}
            )
            scorer = copy.copy(scorer)
            scorer._kwargs = {"labels": self.classes_, **positive, **scorer._kwargs}
        return scorer

    def _routed(self, sample_weight: Any, params: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", sample_weight=sample_weight, **params)
            return routed.splitter.split, routed.scorer.score
        if params:
            raise InputError(
                f"Passing extra keyword arguments to fit ({', '.join(params)}) is only supported if "
                "enable_metadata_routing=True. Set that with sklearn.set_config."
            )
        return {}, {} if sample_weight is None else {"sample_weight": sample_weight}

    def _weights(self, y: np.ndarray, sample_weight: Any) -> np.ndarray:
        """The classes are balanced once, on all rows."""
        return weighted_classes(class_target(y, len(y)), sample_weight, self.class_weight)[1]

    def _walk(
        self, X: Any, y: np.ndarray, weights: np.ndarray, fold: Any, ratio: float, for_scorer: dict[str, Any]
    ) -> tuple[list[np.ndarray], list[float], list[int]]:
        """Along the grid: the weights with the intercept last, the held-out scores, and the steps."""
        train, held = fold
        if len(absent := np.setdiff1d(self.classes_, y[train][weights[train] > 0])):
            raise InputError(
                f"A fold trains on no row of class {absent[0].item()!r}, whose intercept then has no "
                "optimum; expected every class in every fold. Use stratified folds, or merge or drop the "
                "class."
            )
        scorer = self._scorer()
        for_scorer = {name: np.asarray(values)[held] for name, values in for_scorer.items()}
        solver, model = self._solver(), linear_model.LogisticRegression()
        training, paths, scores, steps = (X[train], y[train], weights[train]), [], [], []
        for C in self._grid():
            solver.set_params(C=C, l1_ratio=ratio if np.isfinite(C) else 0.0)
            model.coef_, model.intercept_ = self._solve(solver, *training)
            model.classes_ = solver.classes_
            paths.append(np.column_stack([model.coef_, model.intercept_]))
            scores.append(scorer(model, X[held], y[held], **for_scorer))
            steps.append(int(solver.n_iter_[0]))
        return paths, scores, steps

    def _to_legacy_attributes(self, listed: bool) -> None:
        """A copy for each class, with the Cs before the ratios, and no axis for absent ratios."""

        def arranged(values: np.ndarray) -> np.ndarray:
            return values.swapaxes(1, 2) if listed else values[:, 0]

        outputs = self.classes_[-len(self.coef_) :]
        paths = np.moveaxis(self.coefs_paths_, 3, 0)
        self.coefs_paths_ = {label: arranged(path) for label, path in zip(outputs, paths, strict=True)}
        self.scores_ = {label: arranged(self.scores_) for label in outputs}
        self.n_iter_ = arranged(self.n_iter_)[None]
        self.l1_ratio_ = np.full(len(outputs), self.l1_ratio_ if listed or not self.refit else None)

"""Each library's way to fit a job.

An adapter converts the input, which is not timed, and returns `fit(tol)`, which is. `fit` gives one
`(coef, intercept)` for each training set and C, in scikit-learn's shapes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from threadpoolctl import ThreadpoolController

THREADS = 2
# Only the tolerance or the clock ends a fit.
ENDLESS = 10**7
# Cyanure allocates a log for every iteration that it is allowed.
_CYANURE_PASSES = 20_000
# One Cholesky factorisation of a larger Hessian takes longer than the cap, and gigabytes.
_LARGEST_HESSIAN = 20_000


@dataclass(frozen=True)
class Entrant:
    """A solver with an input layout. The first entrant of a `peer` is its main one."""

    peer: str
    solver: str
    layout: str  # the input's type, or the use of threads
    adapter: Callable
    penalises_intercept: bool = False
    interpreter: str | None = None  # of another environment
    compiles: bool = False  # anew in each process, so the parent does that once for all workers

    @property
    def name(self):
        variant = ", ".join(filter(None, (self.solver, self.layout)))
        return f"{self.peer} ({variant})" if variant else self.peer


def entrants(job):
    """Every peer that fits the job's objective: the main entrants first, led by the usual winners."""
    dtypes = ["float64"] if job.X.dtype == np.float64 else ["float32", "float64"]
    found = list(_logistic_entrants(job, dtypes) if job.loss == "logistic" else _svm_entrants(job, dtypes))
    return sorted(found, key=lambda entrant: [e for e in found if e.peer == entrant.peer].index(entrant))


def _logistic_entrants(job, dtypes):
    binary = job.n_classes == 2
    second_order = job.X.shape[1] * (1 if binary else job.n_classes) <= _LARGEST_HESSIAN
    yield from _cyanure_entrants(dtypes)
    for solver in ["newton-cg", *["newton-cholesky"] * second_order, "lbfgs"]:
        for dtype in dtypes:
            yield Entrant(f"scikit-learn {solver}", "", dtype, partial(_sklearn_logistic, solver, dtype, 1))
            alone = partial(_on_one_thread, partial(_sklearn_logistic, solver, dtype, 1))
            yield Entrant(f"scikit-learn {solver}", "", f"{dtype}, one thread", alone)
            if job.is_path:
                adapter = partial(_sklearn_logistic, solver, dtype, THREADS)
                yield Entrant(f"scikit-learn {solver}", "", f"{dtype}, folds in parallel", adapter)
    if not binary:  # the others would fit one-vs-rest, another objective
        return
    yield Entrant("LIBLINEAR", "primal", "", partial(liblinear, f"-s 0 -R -m {THREADS}"))
    yield Entrant("LIBLINEAR", "primal", "one thread", partial(liblinear, "-s 0 -R"))
    yield Entrant("LIBLINEAR", "dual", "", partial(liblinear, "-s 7"), True)
    for solver in [*["irls-ls"] * second_order, "lbfgs"]:
        for dtype in dtypes:
            yield Entrant("glum", solver, dtype, partial(_glum, solver, dtype))
    yield Entrant("Snap ML", "dual", "", partial(_snapml, THREADS, dual=True), True)
    yield Entrant("Snap ML", "dual", "one thread", partial(_snapml, 1, dual=True), True)
    yield Entrant("Snap ML", "primal", "", partial(_snapml, THREADS, dual=False), True)


def _on_one_thread(adapter, job):
    """Idle BLAS and OpenMP threads spin, so a library that uses both may be faster with neither."""
    fit, controller = adapter(job), ThreadpoolController()
    return controller.wrap(limits=1)(fit)


def _svm_entrants(job, dtypes):
    squared = job.loss == "squared_hinge"
    dual = "-s 1" if squared else "-s 3"
    yield Entrant("ReHLine", "", "", _rehline, True)
    yield Entrant("LIBLINEAR", "dual", "", partial(liblinear, f"{dual} -m {THREADS}"), True)
    yield Entrant("LIBLINEAR", "dual", "one thread", partial(liblinear, dual), True)
    yield Entrant("scikit-learn LinearSVC", "dual", "", partial(_linear_svc, True), True)
    yield Entrant("Snap ML", "dual", "", partial(_snapml, THREADS), True)
    yield Entrant("Snap ML", "dual", "one thread", partial(_snapml, 1), True)
    if squared:
        yield Entrant("LIBLINEAR", "primal", "", partial(liblinear, f"-s 2 -R -m {THREADS}"))
        yield Entrant("scikit-learn LinearSVC", "primal", "", partial(_linear_svc, False), True)
        yield from _cyanure_entrants(dtypes)


def _cyanure_entrants(dtypes):
    for solver in ("qning-miso", "catalyst-miso", "qning-ista"):
        for dtype in dtypes:
            yield Entrant("Cyanure", solver, dtype, partial(cyanure, solver, dtype))
        yield Entrant("Cyanure", solver, f"{dtypes[0]}, one thread", lone_cyanure(solver, dtypes[0]))


def lone_cyanure(solver, dtype):
    return partial(_on_one_thread, partial(cyanure, solver, dtype, threads=1))


def linlens_estimator(loss, C, **options):
    import linlens

    if loss == "logistic":
        return linlens.LogisticRegression(C, **options)
    return linlens.LinearSVM(C, loss=loss, **options)


def _linlens(job):
    import linlens

    folds = job.folds() if job.is_path else None

    def fit(tol):
        if job.is_path:
            model = linlens.LogisticRegressionCV(np.array(job.Cs), cv=folds, tol=tol).fit(job.X, job.y)
        else:
            model = linlens_estimator(job.loss, job.Cs[0], tol=tol, l1_ratio=job.l1_ratio).fit(job.X, job.y)
        if model.certificate_.status != "certified":
            raise RuntimeError(f"not certified: {model.certificate_}")
        fit.work = model.work_
        return _path_of(model.coefs_paths_) if job.is_path else [_weights(model)]

    return fit


LINLENS = Entrant("linlens", "", "", _linlens)


def with_constant(X):
    """A column of ones, whose weight is a penalised intercept."""
    ones = np.ones((X.shape[0], 1), X.dtype)
    return sparse.hstack([X, ones], format="csr") if sparse.issparse(X) else np.hstack([X, ones])


def _weights(model):
    return np.atleast_2d(model.coef_), np.ravel(model.intercept_)


def _path_of(paths):
    return [(weights[:, :-1], weights[:, -1]) for weights in paths.reshape(-1, *paths.shape[-2:])]


def _one_by_one(job, convert, solve):
    """For a library with no path of its own. It is spared the scoring and the refit."""
    sets = [convert(X, y) for X, y in job.training_sets()]
    return lambda tol: [solve(*converted, C, tol) for converted in sets for C in job.Cs]


def _as(dtype):
    return lambda X, y: (X.astype(dtype, copy=False), y)


def _sklearn_logistic(solver, dtype, n_jobs, job):
    from joblib import parallel_config
    from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
    from threadpoolctl import threadpool_limits

    options = {"solver": solver, "max_iter": ENDLESS}
    X = job.X.astype(dtype, copy=False)
    if not job.is_path:
        return lambda tol: [_weights(LogisticRegression(C=job.Cs[0], tol=tol, **options).fit(X, job.y))]
    options |= {"Cs": job.Cs, "cv": job.folds(), "l1_ratios": (0,), "scoring": "accuracy", "n_jobs": n_jobs}

    def fit(tol):
        with parallel_config("threading"), threadpool_limits(THREADS // n_jobs):
            model = LogisticRegressionCV(tol=tol, use_legacy_attributes=False, **options).fit(X, job.y)
        return _path_of(model.coefs_paths_)

    return fit


def _linear_svc(dual, job):
    from sklearn.svm import LinearSVC

    def solve(X, y, C, tol):
        model = LinearSVC(C=C, loss=job.loss, dual=dual, tol=tol, max_iter=ENDLESS, random_state=0)
        return _weights(model.fit(X, y))

    return _one_by_one(job, _as("float64"), solve)


def liblinear(flags, job):
    from liblinear.liblinearutil import problem, train

    def solve(converted, C, tol):
        model = train(converted, f"{flags} -B 1 -c {C} -e {tol} -q")
        labels = model.get_labels()
        columns = 1 if len(labels) == 2 else len(labels)
        weights = np.ctypeslib.as_array(model.w, (job.X.shape[1] + 1, columns)).T.copy()
        # It numbers the classes as it meets them, and scores the first of two.
        weights = weights * (1 if labels[0] == 1 else -1) if columns == 1 else weights[np.argsort(labels)]
        return weights[:, :-1], weights[:, -1]

    return _one_by_one(job, lambda X, y: (problem(y, sparse.csr_matrix(X, dtype=np.float64), 1),), solve)


def _rehline(job):
    from rehline import plq_Ridge_Classifier

    loss = {"name": "svm" if job.loss == "hinge" else "squared svm"}
    n_jobs = THREADS if job.n_classes > 2 else None

    def solve(X, y, C, tol):
        return _weights(plq_Ridge_Classifier(loss, C=C, tol=tol, max_iter=ENDLESS, n_jobs=n_jobs).fit(X, y))

    return _one_by_one(job, _as("float64"), solve)


def _snapml(n_jobs, job, **options):
    from snapml import LogisticRegression, SupportVectorMachine

    kind = LogisticRegression if job.loss == "logistic" else partial(SupportVectorMachine, loss=job.loss)
    # Its primal solver reports an intercept of zero, whatever it fitted, so the constant column is ours.
    options |= {"fit_intercept": False, "max_iter": ENDLESS, "n_jobs": n_jobs}

    def convert(X, y):
        X = with_constant(X).astype(np.float32)
        if not options.get("dual", True):  # the primal solver walks over columns
            X = X.tocsc() if sparse.issparse(X) else np.asfortranarray(X)
        return X, y.astype(np.float32)

    def solve(X, y, C, tol):
        weights = np.atleast_2d(kind(regularizer=1 / C, tol=tol, **options).fit(X, y).coef_)
        return weights[:, :-1], weights[:, -1]

    return _one_by_one(job, convert, solve)


def cyanure(solver, dtype, job, threads=THREADS):
    from cyanure.estimators import Classifier

    # It averages the loss, and halves the squared hinge.
    loss, factor = ("logistic", 1) if job.loss == "logistic" else ("sqhinge", 2)
    options = {"solver": solver, "max_iter": _CYANURE_PASSES, "verbose": False, "n_threads": threads}
    options["penalty"] = "l1" if job.l1_ratio else "l2"

    def solve(X, y, C, tol):
        model = Classifier(loss, lambda_1=1 / (factor * C * len(y)), tol=tol, **options).fit(X, y)
        return np.atleast_2d(model.coef_.T), np.ravel(model.intercept_)

    return _one_by_one(job, _as(dtype), solve)


def _glum(solver, dtype, job):
    from glum import GeneralizedLinearRegressor

    sets = [
        (X.tocsc() if sparse.issparse(X) else np.asarray(X, dtype, order="F"), y.astype(dtype))
        for X, y in job.training_sets()
    ]
    options = {"family": "binomial", "l1_ratio": 0, "solver": solver, "max_iter": ENDLESS}

    def solve(X, y, tol):
        alphas = [1 / (C * len(y)) for C in job.Cs]
        if not job.is_path:
            return [
                _weights(GeneralizedLinearRegressor(alpha=alphas[0], gradient_tol=tol, **options).fit(X, y))
            ]
        alphas = np.array(alphas, dtype)  # its compiled code wants them in the type of the data
        model = GeneralizedLinearRegressor(alpha=alphas, alpha_search=True, gradient_tol=tol, **options)
        model.fit(X, y)
        return [(w[None], b[None]) for w, b in zip(model.coef_path_, model.intercept_path_, strict=True)]

    return lambda tol: [weights for X, y in sets for weights in solve(X, y, tol)]

"""The libraries that fit logistic regression with an L1 penalty. Adapters are as in `peers`.

Those that do not centre the columns themselves are given them centred, which they gain much from.
adelie needs NumPy below 2: name the interpreter of its own environment in ADELIE_PYTHON. That environment
also needs psutil, scikit-learn and threadpoolctl.
"""

import os
from dataclasses import replace
from functools import partial

import numpy as np

from harness.peers import ENDLESS, THREADS, Entrant, cyanure, liblinear, lone_cyanure

# adelie is made to walk down a path, and may get to its end sooner than it would jump there.
_PATH_LENGTHS = (8, 1, 4, 16, 40)


def l1_entrants(job):
    """The usual winners come first, since they set the others' time limits."""
    for dtype, threads in (("float32", 1), ("float32", THREADS), ("float64", 1)):
        for length in _PATH_LENGTHS[: None if dtype == "float32" and job.n_classes == 2 else 2]:
            solver, layout = f"path of {length}", f"{dtype}, {threads} thread{'s' * (threads > 1)}"
            adapter = partial(_adelie, length, dtype, threads)
            yield Entrant("adelie", solver, layout, adapter, interpreter=os.environ.get("ADELIE_PYTHON"))
    for solver in ("qning-miso", "catalyst-miso", "qning-ista"):
        yield Entrant("Cyanure", solver, "float32", partial(_centred, partial(cyanure, solver, "float32")))
        yield Entrant("Cyanure", solver, "one thread", partial(_centred, lone_cyanure(solver, "float32")))
    if job.n_classes > 2:  # the others would fit one-vs-rest, another objective
        return
    for dtype in ("float32", "float64"):
        yield Entrant("glum", "irls-cd", dtype, partial(_centred, partial(_glum, dtype)))
    for solver in ("ProxNewton", "AndersonCD"):
        yield Entrant("skglm", solver, "float64", partial(_centred, partial(_skglm, solver)), compiles=True)
    for layout, flags in (("", f" -m {THREADS}"), ("one thread", "")):
        yield Entrant(
            "LIBLINEAR", "newGLMNET", layout, partial(_centred, partial(liblinear, f"-s 6 -R{flags}"))
        )


def _centred(adapter, job):
    mean = job.X.mean(0)
    fit = adapter(replace(job, X=job.X - mean))
    return lambda tol: [(coef, intercept - coef @ mean.astype(np.float64)) for coef, intercept in fit(tol)]


class _EachWeightAlone:
    """adelie multiplies `groups` by the number of classes, to penalise a feature's weights as a group."""

    def __init__(self, features):
        self._features = features

    def __mul__(self, classes):
        return np.arange(self._features * classes)


def _adelie(length, dtype, threads, job):
    import adelie

    X, (n, d), classes = np.asarray(job.X, dtype, order="F"), job.X.shape, job.n_classes
    Y = (job.y[:, None] == np.arange(classes)).astype(dtype)
    family, outputs = (adelie.glm.binomial, 1) if classes == 2 else (adelie.glm.multinomial, classes)
    # It averages the loss over the rows, and over the classes.
    last = 1 / (job.Cs[0] * n * outputs)
    first = max(abs(X.T @ (Y - Y.mean(0))).max() / (n * outputs), last)
    options = {"lmda_path": np.geomspace(first, last, length + 1)[1:], "n_threads": threads}
    options |= {"early_exit": False, "progress_bar": False, "max_iters": ENDLESS, "irls_max_iters": ENDLESS}
    options |= {"groups": _EachWeightAlone(d)} if classes > 2 else {}
    y = Y if classes > 2 else Y[:, 1].copy()

    def fit(tol):
        state = adelie.grpnet(X, family(y), tol=tol, irls_tol=tol, **options)
        return [(state.betas[-1].toarray().reshape(d, outputs).T, np.ravel(state.intercepts[-1]))]

    return fit


def _glum(dtype, job):
    from glum import GeneralizedLinearRegressor

    X, y = np.asarray(job.X, dtype, order="F"), job.y.astype(dtype)
    options = {"family": "binomial", "l1_ratio": 1, "alpha": 1 / (job.Cs[0] * len(y)), "max_iter": ENDLESS}

    def fit(tol):
        model = GeneralizedLinearRegressor(gradient_tol=tol, **options).fit(X, y)
        return [(model.coef_[None], np.ravel(model.intercept_))]

    return fit


def _skglm(solver, job):
    from skglm import GeneralizedLinearEstimator, datafits, penalties, solvers

    X, penalty = np.asarray(job.X, np.float64, order="F"), penalties.L1(1 / (job.Cs[0] * len(job.y)))

    def fit(tol):
        method = getattr(solvers, solver)(tol=tol, max_iter=10_000, fit_intercept=True)
        model = GeneralizedLinearEstimator(datafits.Logistic(), penalty, method).fit(X, job.y)
        return [(np.atleast_2d(model.coef_), np.ravel(model.intercept_))]

    return fit

"""See what a linear model sees in a feature space.

Names load on first use, so that `import linlens` and `linlens --help` do not wait for scikit-learn.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from linlens._version import __version__
from linlens.errors import InputError, LinlensError, NoFiniteOptimumError, NotSeparableError

if TYPE_CHECKING:
    from sklearn.exceptions import ConvergenceWarning

    from linlens.checks.inspector import Accumulator, assert_healthy, inspect
    from linlens.estimators.basis import PolynomialBasis, RadialBasis
    from linlens.estimators.classifiers import LinearSVM, LogisticRegression
    from linlens.estimators.cross_validated import LinearSVMCV, LogisticRegressionCV
    from linlens.estimators.encoder import Encoder
    from linlens.estimators.eraser import Eraser
    from linlens.estimators.hyperplane import Hyperplane
    from linlens.estimators.model import LinearModel
    from linlens.estimators.persistence import load, save
    from linlens.estimators.ridge import Ridge
    from linlens.experiments.evaluate import evaluate
    from linlens.experiments.intervene.intervene import intervene
    from linlens.experiments.intervene.leakage import leakage
    from linlens.experiments.probe.probe import probe, probe_many
    from linlens.experiments.review.review import review
    from linlens.experiments.sweep.sweep import sweep
    from linlens.experiments.transfer.transfer import transfer
    from linlens.files.reading import read
    from linlens.geometry.pooling import pool
    from linlens.geometry.vectors import compare, normalize
    from linlens.models.embed import embed
    from linlens.records.certificate import Certificate

_HOMES = {
    "Certificate": ".records.certificate",
    "ConvergenceWarning": "sklearn.exceptions",
    "LinearSVM": ".estimators.classifiers",
    "LogisticRegression": ".estimators.classifiers",
    "LinearSVMCV": ".estimators.cross_validated",
    "LogisticRegressionCV": ".estimators.cross_validated",
    "Ridge": ".estimators.ridge",
    "PolynomialBasis": ".estimators.basis",
    "RadialBasis": ".estimators.basis",
    "LinearModel": ".estimators.model",
    "Hyperplane": ".estimators.hyperplane",
    "save": ".estimators.persistence",
    "load": ".estimators.persistence",
    "compare": ".geometry.vectors",
    "normalize": ".geometry.vectors",
    "pool": ".geometry.pooling",
    "inspect": ".checks.inspector",
    "Accumulator": ".checks.inspector",
    "assert_healthy": ".checks.inspector",
    "read": ".files.reading",
    "evaluate": ".experiments.evaluate",
    "probe": ".experiments.probe.probe",
    "sweep": ".experiments.sweep.sweep",
    "transfer": ".experiments.transfer.transfer",
    "embed": ".models.embed",
    "Encoder": ".estimators.encoder",
    "Eraser": ".estimators.eraser",
    "review": ".experiments.review.review",
    "probe_many": ".experiments.probe.probe",
    "intervene": ".experiments.intervene.intervene",
    "leakage": ".experiments.intervene.leakage",
}

__all__ = [
    "Accumulator",
    "Certificate",
    "ConvergenceWarning",
    "Encoder",
    "Eraser",
    "Hyperplane",
    "InputError",
    "LinearModel",
    "LinearSVM",
    "LinearSVMCV",
    "LinlensError",
    "LogisticRegression",
    "LogisticRegressionCV",
    "NoFiniteOptimumError",
    "NotSeparableError",
    "PolynomialBasis",
    "RadialBasis",
    "Ridge",
    "__version__",
    "assert_healthy",
    "compare",
    "embed",
    "evaluate",
    "inspect",
    "intervene",
    "leakage",
    "load",
    "normalize",
    "pool",
    "probe",
    "probe_many",
    "read",
    "review",
    "save",
    "sweep",
    "transfer",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'linlens' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOMES[name], __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)

"""The problems of the speed suite: those that are drawn from a seed, and a few of other shapes."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import StratifiedKFold

from harness.sources import FAMILIES

PATH_FOLDS = 5
PATH_CS = tuple(np.logspace(-4, 4, 10))
_FEWEST_ROWS = 2000
# Each suite takes these losses and numbers of classes in turn, so that even a short draw has them all.
_KINDS = {
    "dense": (("logistic", False), ("hinge", False), ("logistic", True), ("logistic", False)),
    "l1": (("logistic", False), ("logistic", False), ("logistic", False), ("logistic", True)),
}
_STRENGTHS = (10, 10_000)
_L1_STRENGTHS = (5, 500)


@dataclass(frozen=True)
class Workload:
    """`strength` fixes C in any units. It is C times the rows times a typical feature's variance, or with L1,
    C over the smallest C that gives a weight. Without it, C is 1.
    """

    suite: str
    source: str
    loss: str
    rows: int | None = None
    classes: int = 2
    scaling: str = "raw"
    strength: float | None = None

    @property
    def name(self):
        drawn = (
            (self.scaling, f"{self.classes} classes", f"strength {self.strength:g}") if self.strength else ()
        )
        return ", ".join((self.source, f"{'L1 ' * (self.suite == 'l1')}{self.loss}", *drawn))


_ONE_FILE = FAMILIES["tuning"][3].file(5)
SHAPES = (
    *(
        Workload(suite, source, loss)
        for suite, source in (("small", "small"), ("sparse", "a9a"), ("sparse", "mr_tfidf"), ("wide", "wide"))
        for loss in ("hinge", "logistic")
    ),
    Workload("one-vs-rest", FAMILIES["tuning"][0].file(6), "hinge", classes=77, scaling="unit"),
    Workload("path", _ONE_FILE, "logistic"),
)


def draw(family, seed, suite, count):
    """Workloads on that family's features. A longer draw begins with the shorter one."""
    rng, workloads = np.random.default_rng([seed, suite == "l1"]), []
    for position in range(count):
        loss, many = _KINDS[suite][position % len(_KINDS[suite])]
        source = rng.choice([each for each in FAMILIES[family] if each.classes > 2 or not many])
        layer, rows = rng.choice(source.layers), int(round(_log_uniform(rng, _FEWEST_ROWS, source.rows), -2))
        classes = min(round(_log_uniform(rng, 3, 20)), source.classes) if many else 2
        scaling = str(rng.choice(["raw", "standard", "unit"]))
        strength = float(f"{_log_uniform(rng, *(_L1_STRENGTHS if suite == 'l1' else _STRENGTHS)):.2g}")
        workloads.append(Workload(suite, source.file(layer), loss, rows, classes, scaling, strength))
    return workloads


def _log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


@dataclass(frozen=True)
class Job:
    """A workload with its data. Its answer is one `(coef, intercept)` for each training set and C."""

    X: np.ndarray | sparse.csr_matrix
    y: np.ndarray  # class codes
    loss: str
    Cs: tuple[float, ...]
    l1_ratio: float = 0.0

    @property
    def n_classes(self):
        return int(self.y.max()) + 1

    @property
    def is_path(self):
        return len(self.Cs) > 1

    def folds(self):
        return list(StratifiedKFold(PATH_FOLDS, shuffle=True, random_state=0).split(self.X, self.y))

    def training_sets(self):
        if not self.is_path:
            return [(self.X, self.y)]
        return [(self.X[train], self.y[train]) for train, _ in self.folds()]

    def miniature(self):
        """The same kind of job, small enough to warm a library up on."""
        rows = np.concatenate([np.flatnonzero(self.y == code)[:20] for code in range(min(self.n_classes, 3))])
        X = self.X[rows] if sparse.issparse(self.X) else self.X[rows, :10]  # ten sparse columns may be empty
        # With L1, a small C would end the fit before it has compiled anything.
        return replace(self, X=X, y=self.y[rows], Cs=(1e3,) if self.l1_ratio else self.Cs)


def load_job(workload, features: Path, data: Path | None):
    X, labels = _load(workload.source, features, data)
    # Classes are merged in turn, from the most frequent down, which keeps them of comparable size.
    _, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    y = np.argsort(np.argsort(-counts, kind="stable"))[codes] % workload.classes
    if workload.rows:
        kept = np.random.default_rng(0).permutation(len(y))[: workload.rows]
        X, y = X[kept], np.unique(y[kept], return_inverse=True)[1]
    X = _scaled(X, workload.scaling)
    Cs = PATH_CS if workload.suite == "path" else (_c_of(workload, X, y),)
    return Job(X, y, workload.loss, Cs, float(workload.suite == "l1"))


def _scaled(X, scaling):
    if scaling == "standard":
        deviation = X.std(0, dtype=np.float64)
        live = deviation > 1e-6 * np.median(deviation)
        return ((X - X.mean(0, dtype=np.float64)) / np.where(live, deviation, 1)).astype(X.dtype)
    return X / np.linalg.norm(X, axis=1, keepdims=True) if scaling == "unit" else X


def _c_of(workload, X, y):
    if workload.strength is None:
        return 1.0
    if workload.suite == "l1":
        own = y[:, None] == np.arange(y.max() + 1)
        unit = abs(X.T @ (own - own.mean(0))).max()
    else:
        unit = len(X) * np.median(X.var(0, dtype=np.float64))
    return float(f"{workload.strength / unit:.3g}")


@lru_cache(maxsize=1)
def _load(source, features, data):
    if source in ("a9a", "mr_tfidf"):
        if data is None:
            raise SystemExit("The sparse suite needs --data, a folder with a9a/ and mr/.")
        X, y = load_svmlight_file(data / "a9a" / "a9a.txt") if source == "a9a" else _movie_reviews(data)
        return sparse.csr_matrix((X.data, X.indices.astype(np.intc), X.indptr.astype(np.intc)), X.shape), y
    derived = {"small": _small, "wide": _wide}.get(source)
    with np.load(features / f"{_ONE_FILE if derived else source}.npz") as file:
        X, y = file["X"], file["y"]
    return derived(X, y) if derived else (X, y)


def _movie_reviews(data):
    lines = (data / "mr" / "rt-polarity.all").read_bytes().decode("latin-1").strip().split("\n")
    labels, texts = zip(*(line.split(" ", 1) for line in lines), strict=True)
    return TfidfVectorizer(ngram_range=(1, 2)).fit_transform(texts).sorted_indices(), np.array(labels)


def _small(X, y):
    """200 sentences and 20 coordinates, standardised."""
    return _scaled(X[:200, :20].astype(np.float64), "standard"), y[:200]


def _wide(X, y):
    """2,000 sentences through a random ReLU layer of width 4,096 that keeps their norms."""
    layer = np.random.default_rng(0).standard_normal((X.shape[1], 4096), np.float32)
    return np.maximum(X[:2000] @ layer, 0) * np.float32(np.sqrt(2 / 4096)), y[:2000]

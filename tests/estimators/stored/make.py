"""Wrote the folder 49e2ba8/ with that release. Run it with a later release to add that one's folder.

python make.py FOLDER
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline

import linlens

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 3)) * [1, 10, 0.1] + [0, 50, 0]
tokens = X[:, None] + rng.normal(size=(60, 4, 3)) * 0.05
number = X[:, 0] + X[:, 1] / 10 + rng.normal(size=60) * 0.3
two, three = np.where(number > 5, "yes", "no"), np.digitize(number, [4.5, 5.5])
frame = pd.DataFrame(X, columns=["a", "b", "c"])

models = {
    "svm": linlens.LinearSVM(warm_start=True).fit(X, two),
    "squared_hinge": linlens.LinearSVM(0.5, loss="squared_hinge", class_weight="balanced").fit(X, three),
    "hard_margin": linlens.LinearSVM(np.inf).fit(X, X[:, 0] > 0),
    "logistic": linlens.LogisticRegression(reduction="mean", warm_start=True).fit(X, three),
    "unpenalised": linlens.LogisticRegression(np.inf).fit(X, two),
    "named_columns": linlens.LogisticRegression().fit(frame, two),
    "svm_cv": linlens.LinearSVMCV(3, cv=3).fit(X, two),
    "logistic_cv": linlens.LogisticRegressionCV([0.1, 1.0], cv=3).fit(X, three),
    "ridge": linlens.Ridge(2.0).fit(X, number),
    "expanded": linlens.LinearModel(linlens.LinearSVM(), scale="standard", degree=2).fit(X, two),
    "unit_ridge": linlens.LinearModel(linlens.Ridge(), scale="unit").fit(X, number),
    "pooled": linlens.LinearModel(linlens.LogisticRegression(), pool="mean").fit(tokens, three),
    "polynomial": make_pipeline(linlens.PolynomialBasis(), linlens.LogisticRegression()).fit(X, two),
    "radial": make_pipeline(linlens.RadialBasis(), linlens.Ridge()).fit(X, number),
    "probe": linlens.probe(X, two, loss="hinge", scale="standard").model,
}
folder = Path(sys.argv[1])
folder.mkdir()
answers = {"X": X, "tokens": tokens, "two": two, "three": three}
for name, model in models.items():
    linlens.save(model, folder / f"{name}.safetensors")
    given = {"pooled": tokens, "named_columns": frame}.get(name, X)
    answers[f"{name}.predict"] = model.predict(given)
    if hasattr(model, "classes_"):
        answers[f"{name}.scores"] = model.decision_function(given)
models["loaded"] = linlens.load(folder / "named_columns.safetensors")
models["hyperplane"] = linlens.Hyperplane.from_model(models["expanded"])
(folder / "estimators.pickle").write_bytes(pickle.dumps(models, protocol=5))
np.savez(folder / "answers.npz", **answers)

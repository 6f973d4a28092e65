"""The widest corridor between two classes rests on a few rows. Writes hard_margin.png."""

import matplotlib.pyplot as plt
import numpy as np
from plotting import draw_decision

from linlens import Hyperplane, LinearSVM

y = np.repeat([0, 1], 40)
X = np.random.default_rng(0).normal(scale=0.7, size=(80, 2)) + np.outer(2 * y - 1, [2, 1.5])

svm = LinearSVM(C=np.inf).fit(X, y)
plane = Hyperplane.from_model(svm)
support = svm.support_
print(f"Margin 1/||w|| = {plane.margin:.4f}, corridor 2/||w|| = {plane.corridor:.4f}")
print(f"Support vectors: rows {support}, with scores {plane.scores(X[support]).round(6)}")

again = LinearSVM(C=np.inf).fit(X[support], y[support])
print("The same hyperplane from those rows alone:", np.allclose(again.coef_, svm.coef_))

_, axes = plt.subplots(figsize=(7.4, 4.8), layout="constrained")
draw_decision(axes, svm, X, y, support, f"Hard margin {plane.margin:.2f}, corridor {plane.corridor:.2f}")
plt.savefig("hard_margin.png", dpi=120)

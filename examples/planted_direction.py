"""Plant a direction in noise, and see how much of it a linear SVM finds."""

import numpy as np

from linlens import Hyperplane, LinearSVM

rng = np.random.default_rng(0)
planted = np.zeros(100)
planted[[7, 42, 81]] = 2, -1.5, 0.8
X = rng.normal(size=(4000, 100))
y = X @ planted + 0.15 * rng.normal(size=4000) > 0
train, test = slice(3000), slice(3000, None)

svm = LinearSVM(C=2, reduction="mean").fit(X[train], y[train])
plane = Hyperplane.from_model(svm)

angle = plane.angle_to(planted)
print(f"Cosine with the planted direction: {angle.cosine:.3f} (by chance: 0 +- {angle.random_cosine:.1f})")
print(f"Held-out accuracy: {svm.score(X[test], y[test]):.3f}")
print(f"Held-out rows inside the margin: {plane.margins(X[test], y[test]).inside:.0%}")
print("Leading features:", ", ".join(feature.name for feature in plane.influence(X[train], top=3).top))

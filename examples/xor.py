"""No line separates XOR. Noise features only seem to; one product of the inputs does. Writes xor.png."""

import matplotlib.pyplot as plt
import numpy as np
from plotting import draw_decision
from sklearn.pipeline import make_pipeline

from linlens import LinearSVM, NotSeparableError, PolynomialBasis

X = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])
y = np.array([0, 1, 1, 0])

try:
    LinearSVM(C=np.inf).fit(X, y)
except NotSeparableError as error:
    averages = [np.round(error.witness[y == label] @ X[y == label], 6) for label in (0, 1)]
    print(f"Not separable: the classes average to {averages[0]} and {averages[1]}")

rng = np.random.default_rng(0)
many, labels = np.tile(X, (50, 1)), np.tile(y, 50)
seen, fresh = (np.c_[many, rng.normal(size=(200, 998))] for _ in range(2))
memorised = LinearSVM(C=np.inf).fit(seen, labels)
print(f"With 998 noise features: training accuracy {memorised.score(seen, labels):.2f}, ", end="")
print(f"on fresh noise {memorised.score(fresh, labels):.2f}")

model = make_pipeline(PolynomialBasis(2, interaction_only=True), LinearSVM(C=np.inf)).fit(X, y)
basis, svm = model[0], model[1]
terms = zip(svm.coef_[0], basis.get_feature_names_out(["x1", "x2"]), strict=True)
formula = " ".join(f"{weight:+.0f} {name}" for weight, name in terms) + f" {svm.intercept_[0]:+.0f}"
print(f"With x1*x2: score = {formula}")

_, axes = plt.subplots(figsize=(6.4, 4.4), layout="constrained")
draw_decision(axes, model, X, y, svm.support_, f"XOR: {formula}")
plt.savefig("xor.png", dpi=120)

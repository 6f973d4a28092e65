"""Change one feature's unit, and tell the optimiser's fault from the penalty's with an audit."""

import numpy as np

from linlens import Hyperplane, LinearModel, LinearSVM

PROBLEM = {"loss": "hinge", "C": 2, "reduction": "mean"}


def adam(X, y, rate=0.05, steps=1500):
    """Full-batch Adam on the same objective, as a training loop would run it."""
    signed = np.c_[X, np.ones(len(X))] * np.where(y, 1, -1)[:, None]
    theta, mean, square = np.zeros((3, signed.shape[1]))
    for step in range(1, steps + 1):
        gradient = np.append(theta[:-1], 0) - PROBLEM["C"] * ((signed @ theta < 1) @ signed) / len(X)
        mean += 0.1 * (gradient - mean)
        square += 0.001 * (gradient**2 - square)
        theta -= rate * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    return Hyperplane(theta[:-1], theta[-1])


rng = np.random.default_rng(0)
X = rng.normal(size=(4000, 100))
y = X[:, [7, 42, 81]] @ [2, -1.5, 0.8] + 0.15 * rng.normal(size=4000) > 0
train, test = slice(3000), slice(3000, None)

for title, feature, factor in [("Noise x99 times 1,000", 99, 1000), ("Signal x7 over 1,000", 7, 0.001)]:
    Z = X.copy()
    Z[:, feature] *= factor
    trained = adam(Z[train], y[train])
    audit = trained.audit(Z[train], y[train], **PROBLEM)
    standardized = LinearModel(LinearSVM(**PROBLEM), scale="standard").fit(Z[train], y[train])
    print(f"{title}\n  {audit.verdict}\n  Held-out accuracy")
    for name, model in [("Adam", trained), ("optimum", audit.optimum), ("standardised", standardized)]:
        print(f"    {name:<13}{1 - model.margins(Z[test], y[test]).wrong_side:.3f}")

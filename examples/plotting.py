"""The picture that the two-dimensional examples share."""

import numpy as np

COLOURS = ["#0072b2", "#d55e00"]


def draw_decision(axes, model, X, y, support, title):
    """The boundary, the margins and the support vectors of a model fitted on X."""
    low, high = X.min(axis=0), X.max(axis=0)
    across, up = np.meshgrid(*np.linspace(low - 0.2 * (high - low), high + 0.2 * (high - low), 200).T)
    scores = model.decision_function(np.c_[across.ravel(), up.ravel()]).reshape(across.shape)
    axes.contourf(across, up, scores, [-np.inf, 0, np.inf], colors=COLOURS, alpha=0.08)
    axes.contour(across, up, scores, [-1, 0, 1], colors="black", linestyles=["--", "-", "--"], linewidths=1)
    axes.plot([], [], "k-", linewidth=1, label="boundary")
    axes.plot([], [], "k--", linewidth=1, label="margins")
    for label, colour, marker in zip(model.classes_, COLOURS, "o^", strict=True):
        axes.scatter(*X[y == label].T, s=20, color=colour, marker=marker, label=f"class {label}")
    axes.scatter(*X[support].T, s=130, facecolors="none", edgecolors="black", label="support vectors")
    axes.set(title=title, xlabel="x1", ylabel="x2", aspect="equal")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)

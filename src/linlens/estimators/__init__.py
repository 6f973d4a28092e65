"""The scikit-learn contract, over the solvers."""

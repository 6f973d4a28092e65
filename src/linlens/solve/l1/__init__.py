"""Fits with an L1 or elastic-net penalty: proximal Newton steps on a working set of weights."""

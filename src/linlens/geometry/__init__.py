"""Pooling, distances, margins and monomials, as pure functions."""

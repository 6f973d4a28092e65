"""Pooling, scores, distances and margins, as pure functions."""

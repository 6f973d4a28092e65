"""Frozen results. They hold numbers and words, and compute nothing."""

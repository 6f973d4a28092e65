"""Splits, selection, controls and the layer sweep."""

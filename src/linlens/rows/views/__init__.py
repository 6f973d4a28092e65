"""Lazy views of rows: centred, rescaled, expanded or flattened. Nothing is copied whole."""

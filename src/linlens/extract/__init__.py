"""Activations from a model."""

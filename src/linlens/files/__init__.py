"""Readers for data files, and the model file."""

"""Losses and certified solvers, over row blocks."""

"""Activations out of PyTorch models: hooks, pooling, the self-test and the feature cache."""

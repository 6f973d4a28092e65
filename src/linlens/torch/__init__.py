"""PyTorch modules and hooks."""

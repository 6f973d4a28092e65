"""The experiments. Each stands on `evaluation`, and none reaches into another."""

"""What every experiment shares: examples, splits, scorers, intervals and the verdict."""

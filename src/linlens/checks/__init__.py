"""The inspector: statistics of a feature space, and the findings drawn from them."""

"""The target, and the map from raw inputs to the features that the weights act on."""

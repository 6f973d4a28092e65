"""From a user's input to a fitted model, without scikit-learn. The estimators and the command share it."""

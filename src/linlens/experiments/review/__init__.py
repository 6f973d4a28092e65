"""Which labels are wrong, and which rows decide a prediction."""

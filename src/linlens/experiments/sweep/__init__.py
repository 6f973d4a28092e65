"""The sweep over a model's layers and poolings."""

"""Which coordinates carry a label, and how several labels relate."""

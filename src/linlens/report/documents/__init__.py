"""What each kind of result shows on its page, and in which order."""

"""Terminal, HTML and plots, from records alone."""

"""A saved text classifier as a folder that runs without torch and without linlens."""

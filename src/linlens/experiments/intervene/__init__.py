"""Does a model use a label? Edit its states while it runs, beside meaningless edits of the same size."""

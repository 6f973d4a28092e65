"""The checks, a file for each family. Each gives a `Finding`, `None` for a pass, or `Skipped`."""

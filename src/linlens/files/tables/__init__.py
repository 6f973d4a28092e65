"""From a table of any format, held in Arrow columns, to features and labels."""

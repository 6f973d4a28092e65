"""A reader for each format. Each hands over a table, named arrays, or rows that are parsed already."""

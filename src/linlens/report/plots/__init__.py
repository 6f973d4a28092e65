"""Each plot is a function from a record to a `Plot`, which draws itself on the axes that it is given."""

"""The one loop that minimises every smooth objective, with its preconditioners and line search."""

"""Many problems or classes at once, in a number of array calls that does not grow with them."""

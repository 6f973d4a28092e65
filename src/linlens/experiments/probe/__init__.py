"""Is a label linearly accessible in these features?"""

"""Comparisons of arms: the calls, their results, and the words and tables that report them."""

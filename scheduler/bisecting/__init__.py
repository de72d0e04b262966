"""Finds the first bad step in a series, by paired comparisons."""

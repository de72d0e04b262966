"""Finds the first slow step in a series, by paired comparisons."""

"""Verdicts on one run against a baseline."""

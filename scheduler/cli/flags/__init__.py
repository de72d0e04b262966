"""Flags that several commands share, and the requests that they stand for."""

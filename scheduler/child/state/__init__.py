"""Walks, saves and restores the tensors that a model takes, holds and returns."""

"""Finds and loads a model's code and inputs."""

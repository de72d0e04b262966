"""The interpreters that a worker keeps warm, and their environment."""

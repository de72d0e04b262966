"""The backends, and what the compiler says of its own work."""

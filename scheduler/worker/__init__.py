"""What a worker does with a case, from batch size to row. No Ray, no torch."""

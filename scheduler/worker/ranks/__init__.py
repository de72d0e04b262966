"""One case on several workers. That of rank 0 leads: it runs the scenario, and asks the others."""

"""Several cases under way on one device, each of them timed alone."""

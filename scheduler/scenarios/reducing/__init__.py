"""The errands that `reduce` gives a worker. Each takes the attempt at the case that is reduced."""

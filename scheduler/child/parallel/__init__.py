"""A case process as one rank of several."""

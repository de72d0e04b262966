"""One case, from its batch size to the columns of its row."""

"""The case process's part in `reduce`: it writes a model down, and it tries a script."""

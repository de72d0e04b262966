"""What an arm of a comparison runs: a git commit, a working tree, or a set of packages."""

"""The accuracy check, its bounds, and the search for where values part."""

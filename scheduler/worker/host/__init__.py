"""This machine's cores, cards, limits and locks."""

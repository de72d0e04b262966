"""The machine that a worker is on: its processors, its cards, and who else uses them."""

"""One thin module per command. Heavy imports wait until a command needs them."""

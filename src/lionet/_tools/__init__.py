"""The implementations of the commands. `_cli` parses their arguments."""

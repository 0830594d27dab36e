"""Graph mode: capturing a function once and replaying it."""

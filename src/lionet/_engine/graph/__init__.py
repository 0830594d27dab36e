"""The captured graph, and the passes that turn it into a plan for a device."""

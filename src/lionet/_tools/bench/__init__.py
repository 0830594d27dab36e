"""`lionet bench`: speed and memory, alone or side by side with a peer."""

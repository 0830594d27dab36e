"""`lionet bench`: speed and memory, alone or compared with another framework (the peer)."""

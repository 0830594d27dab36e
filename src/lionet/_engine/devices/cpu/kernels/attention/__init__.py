"""Flash attention: the scores exist only a tile at a time, so memory is linear in the sequence length."""

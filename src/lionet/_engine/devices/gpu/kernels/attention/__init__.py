"""Attention: flash attention, and a form with stored scores for the shapes where that is faster."""

"""Choosing a model's moves, and tuning them."""

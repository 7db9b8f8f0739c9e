"""Moves of the fixed effects, alone or against a random term."""

"""Moves, the cycle built from them, and the running of chains."""

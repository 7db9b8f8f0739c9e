"""A model with its data read, and what is asked of it before any work begins."""

"""A user's own relationship matrix, or its inverse."""

"""The numerator relationship matrix, with unknown-parent groups and breeds."""

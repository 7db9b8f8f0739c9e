"""The families that a trait can name, one module each."""

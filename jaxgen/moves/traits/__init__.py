"""The move of a trait that is not plain Gaussian."""

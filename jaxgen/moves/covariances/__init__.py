"""Moves of the residual covariance matrix, and of matrices that have no conjugate draw."""

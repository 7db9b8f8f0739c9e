"""Covariance matrices: their forms, their priors, and that of the residuals."""

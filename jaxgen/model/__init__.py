"""The model as arrays and pure functions: its terms, its covariance matrices and its joint density."""

"""Each covariance matrix's components, zeros, paths and prior."""

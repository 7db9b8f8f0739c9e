"""The parameters of the summary: variances, correlations and heritabilities."""

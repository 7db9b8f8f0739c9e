"""The mixed-model equations: BLUP, prediction error variances, and estimates of variances without sampling."""

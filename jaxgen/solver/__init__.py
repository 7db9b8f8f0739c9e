"""Modes, BLUP and estimates of variances without sampling, on the arrays and densities that the sampler uses."""

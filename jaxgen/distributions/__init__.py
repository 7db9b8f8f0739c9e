"""Densities, quantiles and random numbers that are fast and keep their digits in float32."""

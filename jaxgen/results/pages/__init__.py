"""Plots, and the HTML pages of runs, comparisons and sweeps."""

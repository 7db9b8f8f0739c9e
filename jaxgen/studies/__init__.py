"""Simulation studies: replicates × scenarios × models."""

"""Carrying an earlier run's estimates over to a model with other records."""

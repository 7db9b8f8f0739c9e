"""Effective draws per second on whatever device is present, beside peers measured in the same run."""

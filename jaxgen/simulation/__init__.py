"""Simulated herdbooks and records."""

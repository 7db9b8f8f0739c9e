"""The criteria for choosing between models."""

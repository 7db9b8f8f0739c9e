"""The user's model: formulas, traits, priors and settings. No arrays."""

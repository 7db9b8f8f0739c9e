"""Fixed effects, breeding values, their base and their trend."""

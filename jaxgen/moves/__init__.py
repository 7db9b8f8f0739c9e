"""The transitions of one chain. Each is a pure function that leaves the posterior unchanged."""

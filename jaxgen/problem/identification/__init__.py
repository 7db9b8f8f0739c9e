"""Whether the records can tell a model's parameters apart."""

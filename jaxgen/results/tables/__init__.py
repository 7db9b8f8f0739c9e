"""A run's tables and draws, in the user's units and under the user's labels."""

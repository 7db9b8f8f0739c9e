"""From a specification and its data to the model's arrays and their labels. NumPy only."""

"""From a model's formulas and records to its arrays and their labels. NumPy only."""

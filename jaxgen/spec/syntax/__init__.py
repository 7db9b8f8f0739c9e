"""The parsers of the two small languages in a model file: formulas and arithmetic."""

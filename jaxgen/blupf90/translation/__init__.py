"""From BLUPF90's effects and options to the keys of a model."""

"""From the parameter files of BLUPF90 to model files."""

"""Reading a parameter file in BLUPF90's own terms."""

"""Reading a parameter file, in the terms of BLUPF90."""
